import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rlcompopt.cli.online import online_config
from rlcompopt.training.tracking import read_metrics

CHECKOUT = Path(__file__).parents[2]
SCRIPTS = CHECKOUT / "scripts"


def dry_run(folder, name, *options):
    """The copies, the command and the configuration of each job that the script would start."""
    words = [*([sys.executable] if name.endswith(".py") else []), SCRIPTS / name, "--dry_run", *options]
    output = subprocess.check_output(words, cwd=folder, env=os.environ | {"PYTHON": sys.executable}, text=True)
    assert not list(folder.iterdir())
    jobs = []
    for line in map(shlex.split, output.splitlines()):
        start = line.index("rlcompopt") + 1
        jobs.append((int(line[0]) if line[1] == "x" else 1, line[start], online_config(line[start + 1 :])))
    return jobs


@pytest.mark.parametrize(("name", "model"), [("graph_reward_history", "gean"), ("autophase_history", "mlp")])
def test_the_two_shells_agree(tmp_path, name, model):
    (generator,), (trainer,) = (
        dry_run(tmp_path, f"{side}_{name}_online.sh", "seed=7") for side in ("generate", "train")
    )
    assert (generator[1], trainer[1], trainer[2].model["name"], trainer[2].seed) == ("generate", "train", model, 7)
    assert generator[2].stream.endpoint == trainer[2].stream.endpoint


def test_dry_runs_of_slurm_launch_and_write_nothing(tmp_path):
    options = [
        "--num_seeds=2",
        "--slurm_partition=gpus",
        "--nproc_per_node=4",
        "--log_dir=a b,c",
        "--submitit_log_dir=d",
    ]
    jobs = dry_run(tmp_path, "submit_online_train_ppo_action_histogram.py", *options)
    learners = [config for _, command, config in jobs if command == "train"]
    expected = {(model, seed) for model in ("gcn", "ggc", "gin", "gat", "gean") for seed in (0, 1)}
    assert {(config.model["name"], config.seed) for config in learners} == expected
    assert len({config.stream.keys for config in learners}) == 10 and len(jobs) == 20
    assert Path(learners[0].output).parent == tmp_path / "a b,c"
    jobs = dry_run(tmp_path, "submit_ppo_autophase_action_histogram.py", "--num_seeds=1", "--num_generators=3")
    assert [(copies, config.model["name"]) for copies, _, config in jobs] == [(1, "mlp"), (3, "mlp")]
    (trainer,), (generators,) = (dry_run(tmp_path, f"rl_ppo_{side}_submitit.sh") for side in ("trainer", "generator"))
    assert trainer[2].stream.endpoint == generators[2].stream.endpoint and trainer[2].stream.keys


def test_submitted_jobs_make_their_keys_and_find_each_other(small, processes, tmp_path):
    options = ["--cluster=local", "--cpu", "--num_generators=1", f"--log_dir={tmp_path}/run", *small]
    # A local socket in place of a port on every interface.
    options += ["stream.address=submitted"]
    processes.environment["PYTHON"], jobs = sys.executable, []
    try:
        for side in ("generator", "trainer"):
            submitter = processes.start(SCRIPTS / f"rl_ppo_{side}_submitit.sh", *options)
            assert submitter.wait() == 0, submitter.log.read_text()
            # A local job is numbered as its process.
            jobs.append(psutil.Process(int(submitter.log.read_text().split()[-1])))
        processes.wait_until((tmp_path / "run" / "summary.json").exists)
    finally:
        for job in jobs:
            with suppress(psutil.NoSuchProcess):
                for member in (*job.children(recursive=True), job):
                    member.kill()
    assert read_metrics(tmp_path / "run")[-1]["trained"] == 24
    assert (tmp_path / "run" / "keys" / "clients" / "generator.key").exists()
