import argparse
import logging

from etils import epath

from hiertx.api.configs import read_request, shipped_configs
from hiertx.cli import runtime
from hiertx.cli.loop import run_loop
from hiertx.data.toy_corpus import write_demo_corpus
from hiertx.inference.model import load
from hiertx.store.folders import adding_to
from hiertx.store.workdir import Workdir
from hiertx.terminal import print_table
from hiertx.training.setup import directions_of

log = logging.getLogger(__name__)

_TOY_DOMAIN = (
    "The demo's corpus is a toy domain: dates, durations, quantities, currencies and place names from Unicode CLDR. "
    "Its scores say nothing about real text."
)


def run(arguments: argparse.Namespace) -> None:
    runtime.configure()
    workdir = Workdir(arguments.workdir)
    corpus = workdir.root / "demo_corpus"
    log.info(_TOY_DOMAIN)
    with adding_to(corpus) as folder:
        write_demo_corpus(epath.Path(folder))
    steps = [f"--config.train.steps={arguments.steps}"] if arguments.steps else []
    request = read_request(str(shipped_configs()["demo"]), [f"--config.data.dir={corpus}", *steps])
    run_loop(workdir, request, multiway=None, beam=1, keep_stale=arguments.keep_stale)

    print("\nThe branched model translates:")
    model = load(workdir.root)
    examples = []
    for number, direction in enumerate(directions_of(workdir)):
        source, reference = workdir.pairs("test", direction)[number]
        examples.append([str(direction), source, *model.translate([source], *direction, beam=1), reference])
    print_table(["direction", "source", "translation", "reference"], examples)
    print(f"\n{_TOY_DOMAIN}")
