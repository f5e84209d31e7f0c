import argparse
import json

from hiertx.api.studies import robustness


def run(arguments: argparse.Namespace) -> None:
    result = robustness(
        arguments.workdir,
        arguments.directions,
        out=arguments.out,
        steps=arguments.steps,
        points=arguments.points,
        data=arguments.data,
        multiway=arguments.multiway,
        sentences=arguments.sentences,
        bleu_sentences=arguments.bleu_sentences,
        variance=arguments.variance,
        rank=arguments.rank,
        keep_stale=arguments.keep_stale,
    )
    print(json.dumps({**result.statistics, "results": str(result.folder)}, indent=1))
