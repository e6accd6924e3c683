import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from rlcompopt.cli.main import main
from rlcompopt.cli.sweep import expand
from rlcompopt.training.tracking import read_metrics

SCRIPTS = Path(__file__).parents[2] / "scripts"


def test_a_sweep_is_gathered_with_mean_and_deviation(cli, toy, tmp_path):
    folder = tmp_path / "my sweep"
    words = ["train", "--multirun", *toy.words, "model=mlp", "objective=bc,q", "seed=range(2)", f"output={folder}"]
    cli(*words)
    table = json.loads(cli("gather", folder, "--metric", "loss", "--json"))
    assert [row["settings"] for row in table["rows"]] == [{"objective.name": "bc"}, {"objective.name": "q"}]
    losses = [read_metrics(folder / f"objective-q_seed-{seed}")[0]["loss"] for seed in (0, 1)]
    expected = {"mean": statistics.mean(losses), "deviation": statistics.stdev(losses), "runs": 2}
    assert table["rows"][1]["metrics"]["loss"] == pytest.approx(expected)
    assert "| q              | 2    | 10.00% ± 0.00%" in cli("gather", folder)
    assert "unknown metric" in cli("gather", folder, "--metric", "los", fails=True)

    written = {path: path.stat().st_mtime_ns for path in folder.glob("*/*.safetensors")}
    cli(*words)
    assert "other overrides" in cli(*words, "mixup=1", fails=True)
    assert written == {path: path.stat().st_mtime_ns for path in folder.glob("*/*.safetensors")}


def test_a_failed_run_stops_no_other_and_is_reported(cli, toy, tmp_path, capfd):
    errors = cli("train", "-m", *toy.words, "model.heads=5,4", f"hydra.sweep.dir={tmp_path}", fails=True)
    assert "1 of 2 runs failed: model.heads-5" in errors
    assert main(["gather", str(tmp_path), "--json"]) == 1
    table = json.loads(capfd.readouterr().out)
    assert (len(table["rows"]), table["unfinished"]) == (1, [str(tmp_path / "model.heads-5")])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=mlp,gaen", "gaen"),
        ("seed=range(1000000000)", "runs"),
        ("seed=interval(0,1)", "sweep type"),
        ("output=a,b", "whole sweep"),
        ("hydra.launcher.partiton=a", "partiton"),
        ("seed=(", "seed"),
    ],
)
def test_a_mistyped_sweep_starts_nothing(cli, toy, tmp_path, override, message):
    assert message in cli("train", "-m", *toy.words, f"output={tmp_path}", override, fails=True)
    assert not list(tmp_path.glob("*/config.json"))


def test_runs_get_folders_of_their_own():
    _, _, runs = expand(["data.train=a/b,a_b", "data.flags=['-DA=1,2']", "seed=0,1", "seed=7"])
    assert list(runs.values()) == [
        [f"data.train={name}", "data.flags=['-DA=1,2']", "seed=7"] for name in ("a/b", "a_b")
    ]
    assert not any("/" in name for name in runs)


@pytest.mark.parametrize(
    ("script", "model", "objective"),
    [
        ("train_autophase_offline_seq_cls.sh", "mlp", "nvp"),
        ("train_autophase_bc.sh", "mlp", "bc"),
        ("train_autophase_offline_q_value_rank.sh", "mlp", "q"),
        ("train_graph_edgeattn_nvp.sh", "gean", "nvp"),
        ("train_graph_edgeattn_bc.sh", "gean", "bc"),
        ("train_graph_offline_edgeattn_q_value_rank.sh", "gean", "q"),
        ("train_graph_gcn_nvp.sh", "ggc", "nvp"),
        ("train_graph_gcn_real_nvp.sh", "gcn", "nvp"),
        ("train_graph_gnn_type2_nvp.sh GAT", "gat", "nvp"),
        ("train_graph_gnn_type2_nvp.sh GIN", "gin", "nvp"),
    ],
)
def test_a_script_is_three_seeds_and_passes_overrides_on(tmp_path, script, model, objective):
    name, *words = script.split()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [SCRIPTS / name, *words, "data.train=my programs", "--dry-run"]
    lines = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).splitlines()
    assert [shlex.split(line)[2:-1] for line in lines] == [
        [f"model={model}", f"objective={objective}", f"seed={seed}", r"data.train=my\ programs"] for seed in range(3)
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(
    os.geteuid() or not all(map(shutil.which, ("sbatch", "slurmd", "slurmctld", "munged", "ip"))),
    reason="needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2",
)
def test_the_whole_pipeline_runs_on_slurm(cli, command, toy, tmp_path):
    programs = ["--programs", f"{toy.folder}/held", "-j", "1"]
    array = ["--array", "2", "--slurm", "partition=main"]
    search = ["--size", "2", "--random", "3", "--generations", "0", "--no-prune"]
    data = [f"data.train={toy.folder}/held", "data.validation=null", "data.labels=labels.jsonl", "optimizer.steps=2"]
    steps = [
        ["coreset", *programs, *search, *array, "-o", "coreset.json"],
        ["label", *programs, "--coreset", "coreset.json", *array, "-o", "labels.jsonl"],
        ["train", "-m", *data, "model=mlp", "seed=0,1", "output=sweep", "hydra/launcher=submitit_slurm"],
        ["evaluate", *programs, "--policy", "coreset.json", "--no-searches", *array, "-o", "scores"],
    ]
    lines = [shlex.join([*command, *step]) for step in steps] + ["scontrol --oneliner show jobs >jobs.txt"]
    subprocess.run(
        [SCRIPTS / "one_node_slurm.sh", "sh", "-ec", "\n".join(lines)], cwd=tmp_path, check=True, timeout=900
    )
    assert (tmp_path / "jobs.txt").read_text().count("ArrayTaskId=") == 2 * len(steps)
    assert json.loads((tmp_path / "scores" / "results.json").read_text())["programs"] == 4
    (row,) = json.loads(cli("gather", tmp_path / "sweep", "--json"))["rows"]
    assert row["metrics"]["validation_gain"]["runs"] == 2
    cli("label", *programs, "--coreset", tmp_path / "coreset.json", "-o", tmp_path / "whole.jsonl")
    sharded, whole = (sorted((tmp_path / name).read_text().splitlines()) for name in ("labels.jsonl", "whole.jsonl"))
    assert sharded == whole
