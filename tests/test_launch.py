import json
import os
import shlex
import subprocess
import sys

import pytest
from support import ROOT, program, spawn

from hiertx.api.configs import read_request
from hiertx.languages import codes

AWKWARD = ["--workdir=it's a dir", '--config.model.tree=((az,tr),pl); $(touch hacked) `touch hacked` \\ "*" & \n']
TPU = [
    "--name=pod",
    "--zone=z",
    "--accelerator-type=v5litepod-16",
    "--runtime-version=r",
    "--wheel=my dist.whl",
    "--spot",
]

# Records its call, and runs the command that the real tool would hand to a shell.
STAND_IN = f"""#!{sys.executable} -S
import json, os, subprocess, sys
name, arguments = os.path.basename(sys.argv[0]), sys.argv[1:]
with open("calls", "a") as file:
    file.write(json.dumps([name, *arguments]) + "\\n")
for argument in arguments:
    if argument.startswith(("--wrap=", "--command=")):
        sys.exit(subprocess.call(["sh", "-c", argument.partition("=")[2]]))
script = json.load(open("script"))
key = "state" if "describe" in arguments else name
if script.get(key):
    answer = script[key].pop(0)
    json.dump(script, open("script", "w"))
    print(answer) if key == "state" else sys.exit(answer)
"""


@pytest.fixture
def launch(tmp_path):
    tools = tmp_path / "hiertx-env" / "bin"
    tools.mkdir(parents=True)
    for name in ("hiertx", "gcloud", "sbatch", "srun", "python3", "sleep"):
        (tools / name).write_text(STAND_IN)
        (tools / name).chmod(0o755)
    (tmp_path / "my dist.whl").touch()

    def run(script, *flags, **answers):
        (tmp_path / "script").write_text(json.dumps(answers))
        (tmp_path / "calls").write_text("")
        result = subprocess.run(
            [ROOT / "launch" / script, *flags, "--", *AWKWARD],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert not (tmp_path / "hacked").exists()
        return result, [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]

    return run


def test_the_scripts_pass_shellcheck():
    scripts = [*(ROOT / "launch").glob("*.sh"), ROOT / ".ci" / "run", *(ROOT / "benchmarks").glob("*/*.sh")]
    result = subprocess.run([program("shellcheck"), "-x", *scripts], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_local_starts_each_process_and_passes_on_a_failure(launch):
    result, calls = launch("local.sh", "--processes=2", "--port=1234")
    cluster = ["hiertx", "train", "--coordinator=127.0.0.1:1234", "--num_processes=2"]
    assert result.returncode == 0 and sorted(calls) == [[*cluster, f"--process_id={n}", *AWKWARD] for n in (0, 1)]
    assert launch("local.sh", "--processes=1", hiertx=[3])[0].returncode == 3


def test_slurm_asks_for_a_task_per_gpu(launch):
    _, (sbatch, srun) = launch("slurm.sh", "--nodes=2", "--gpus-per-node=h100:4", "--partition=a b")
    assert {"--nodes=2", "--gpus-per-node=h100:4", "--ntasks-per-node=4", "--partition=a b", "--requeue"} <= set(sbatch)
    assert srun == ["srun", "--kill-on-bad-exit=1", "hiertx", "train", "--distributed", *AWKWARD]


def verbs(calls):
    return [call[4] for call in calls if call[0] == "gcloud" and call[4] != "describe"]


def test_a_preempted_pod_is_requested_again(launch):
    result, calls = launch(
        "tpu.sh", *TPU, state=["WAITING_FOR_RESOURCES", "ACTIVE", "SUSPENDED", "ACTIVE"], hiertx=[255, 0]
    )
    assert result.returncode == 0 and verbs(calls) == ["create", "scp", "ssh", "ssh", "delete"] * 2
    assert [call for call in calls if call[0] == "hiertx"] == [["hiertx", "train", "--distributed", *AWKWARD]] * 2
    assert "--spot" in calls[0] and any("./my dist.whl[tpu,gcs]" in call for call in calls)


def test_a_failure_on_a_healthy_pod_is_not_retried_and_only_its_own_pod_is_deleted(launch):
    result, calls = launch("tpu.sh", *TPU, state=["ACTIVE", "ACTIVE"], hiertx=[2])
    assert result.returncode == 2 and verbs(calls) == ["create", "scp", "ssh", "ssh", "delete"]
    result, calls = launch("tpu.sh", *TPU, gcloud=[1])
    assert result.returncode == 1 and verbs(calls) == ["create"]


@pytest.mark.parametrize(("script", "flags"), [("local.sh", ["--processes=1"]), ("slurm.sh", []), ("tpu.sh", TPU)])
def test_a_dry_run_prints_the_real_commands_and_runs_none(launch, script, flags):
    result, calls = launch(script, *flags, "--dry-run")
    assert result.returncode == 0 and not calls
    real = launch(script, *flags, state=["ACTIVE"])[1]
    assert shlex.split(result.stdout) == [
        word for call in real if call[0] == real[0][0] and "describe" not in call for word in call
    ]
    assert launch(script, "nonsense")[0].returncode == 2


def test_the_large_config_is_the_papers():
    config = read_request("kudugunta:tree", []).config()
    directions = codes.parse_directions(config.data.directions)
    assert len(directions) == 202 and all(map(codes.lookup, codes.languages_of(directions)))
    assert config.train.learning_rate == pytest.approx(4.7e-4, rel=0.01)


@pytest.mark.slow
def test_a_dry_run_of_train_needs_no_corpus():
    flags = ["--config.model.encoder_layers=1", "--config.model.decoder_layers=1", "--config.mesh.fsdp=16"]
    process = spawn("train", "--config=kudugunta:full", "--dry_run", "--devices=64", *flags)
    printed, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    report = dict(line.split(": ", 1) for line in printed.splitlines())
    matrices = 64_000 * 1024 + 12 * 1024**2 + 4 * 1024 * 8192
    assert report["backend"] == "cpu (compiled, not run)" and report["mesh"] == "64 devices: data=4, fsdp=16, tensor=1"
    assert int(report["parameters"].split()[0].replace(",", "")) == pytest.approx(matrices, rel=0.001)
    assert float(report["FLOPs per step"]) == pytest.approx(6 * matrices * 2**19, rel=0.02)
    assert "GiB" in report["memory per device"]
