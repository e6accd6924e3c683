"""samples/ holds what the first release to have each format wrote for two small C files. Never write them again."""

import json
import re
import shutil
from pathlib import Path

import pytest
import safetensors

import rlcompopt
from rlcompopt import InputError
from rlcompopt.corpus.selection import select
from rlcompopt.evaluation.report import as_html
from rlcompopt.evaluation.results import Results
from rlcompopt.models.actor import load_actor
from rlcompopt.models.heads import Heads
from rlcompopt.models.policy import load_policy
from rlcompopt.search.coreset import load_coreset
from rlcompopt.search.labels import read_labels
from rlcompopt.search.stage_labels import label_stages
from rlcompopt.storage import read_json, stream_lines
from rlcompopt.validation.records import Case, Header

SAMPLES = Path(__file__).parent / "samples"
# A learner sends it to its generators, and nothing keeps it.
NEVER_STORED = {"rlcompopt.task"}
PROGRAMS = ["--corpus", "corpus", "--programs", "tiny", "--min-instructions", 0, "-j", 1]
DATA = ["data.corpus=corpus", "data.train=tiny", "data.validation=corpus://tiny/sum.c", "data.test=tiny"]
GEAN = ["model=gean", "model.width=4", "model.edge_width=2", "model.layers=1", "model.heads=1"]
OFFLINE = [*DATA, "device=cpu", "jobs=1", *GEAN, "optimizer.steps=2", "optimizer.warmup_steps=1"]
FIND, SUM = "corpus://tiny/find.c", "corpus://tiny/sum.c"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


def unchanged(name):
    return Path(name).read_bytes() == (SAMPLES / name).read_bytes()


def format_of(path):
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["header"])["format"]
    text = path.read_text()
    return json.loads(text.partition("\n")[0] if path.suffix == ".jsonl" else text).get("format")


def test_every_format_has_a_sample_and_a_row_in_the_manual():
    code = "".join(path.read_text() for path in Path(rlcompopt.__file__).parent.rglob("*.py"))
    tags = re.findall(r'^\s*class \w+\(\s*Stored\b[^)]*?(?:tag="([^"]*)"[^)]*)?\)', code, re.MULTILINE)
    rows = re.findall(r"^\|[^|]*", (SAMPLES.parents[2] / "docs" / "formats.md").read_text(), re.MULTILINE)
    sampled = {format_of(path) for path in SAMPLES.rglob("*") if path.suffix in (".json", ".jsonl", ".safetensors")}
    assert set(tags) - NEVER_STORED == sampled - {None} == set(re.findall(r"`(rlcompopt\.[\w-]+)`", "".join(rows)))


def test_suite(llvm):
    items = select(llvm, "train", Path("corpus"))
    assert [(item.name, item.instructions) for item in items] == [(FIND, 99), (SUM, 61)]
    assert [function.name for function in llvm.functions(items[1].load())] == ["sum", "square"]


def test_coreset_and_its_search(cli, llvm):
    coreset = load_coreset("coreset.json", llvm)
    assert (coreset.prelude, [each[-1] for each in coreset.sequences]) == (("prepare",), ["tidy", "licm-no-promotion"])
    # With the two sequences in the journal, choosing between them again needs no measurement.
    Path("coreset.json").rename("start.json")
    no_search = ["--random", 0, "--generations", 0, "--no-prune", "--size", 2, "--budget", 2, "--seed", 7]
    cli("coreset", *PROGRAMS, *no_search, "--start", "start.json", "-o", "coreset.json")
    assert load_coreset("coreset.json", llvm) == coreset
    assert unchanged("coreset.search.jsonl")


def test_labels_and_their_shards(cli):
    labels = read_labels(Path("labels.jsonl"))[1]
    found = {name: (label.baseline, label.sizes) for name, label in labels.items()}
    assert found == {SUM: (129, ((123,), (122,))), FIND: (143, ((165,), (202,)))}
    words = ["label", *PROGRAMS, "--coreset", "coreset.json", "-o", "labels.jsonl"]
    assert "2 programs; 0 programs and 0 sequences failed" in cli(*words)
    assert unchanged("labels.jsonl")
    assert "1 programs" in cli(*words, "--shard", "1/2")
    assert "other seed;" in cli(*words, "--shard", "1/2", "--seed", 1, fails=True)


def test_heads_and_their_labels(llvm):
    coreset = Heads.load(Path("heads/heads.safetensors")).coreset
    labels = label_stages(llvm, coreset, select(llvm, "tiny", Path("corpus")), Path("heads/labels.jsonl"), 1)
    assert (labels[SUM].functions["sum"][:3], labels[SUM].decisions) == ([99, 104, 99], [("square", False, -73)])
    assert unchanged("heads/labels.jsonl")
    Path("rlcompopt-tuning.json").unlink()
    result = rlcompopt.optimize("code/find.c", "out.o", policy="heads")
    assert result.bytes < result.baseline_bytes == 143


def test_tuning_and_saving(cli, monkeypatch):
    result = rlcompopt.optimize("code/find.c", "out.o")
    assert (result.replayed, result.bytes, result.baseline_bytes) == (True, 133, 143)
    monkeypatch.setenv("RLCOMPOPT_CACHE", "cache")
    totals = json.loads(cli("savings", "find.o", "--json"))
    assert (totals["bytes"], totals["baseline_bytes"], totals["replayed"]) == (133, 143, 1)


def test_policy_and_results(cli, llvm):
    policy = load_policy(Path("sweep/run/policy.safetensors"))
    assert (policy.header.options["width"], policy.coreset) == (4, load_coreset("coreset.json", llvm))
    results = read_json(Path("evaluation/results.json"), Results)
    assert [each.sizes["policy"][results.main] for each in results.outcomes] == [143, 122]
    assert f"{results.mean_over_oz:+.2%}" in as_html(results)
    again = json.loads(cli("evaluate", *PROGRAMS, "--policy", "sweep/run", "--budget", 2, "--no-searches", "--json"))
    assert [each["sizes"] for each in again["outcomes"]] == [each.sizes for each in results.outcomes]


def test_an_unfinished_evaluation(cli, monkeypatch):
    monkeypatch.setattr("rlcompopt.evaluation.protocol.Evaluator.score", None)
    words = ["--policy", "sweep/run", "--budget", 2, "--no-searches", "--json", "-o", "unfinished"]
    assert json.loads(cli("evaluate", *PROGRAMS, *words))["mean_over_oz"] == pytest.approx(7 / 129 / 2)


def test_sweep_config_summary_and_offline_state(cli):
    (row,) = json.loads(cli("gather", "sweep", "--json"))["rows"]
    assert (row["runs"], row["metrics"]["validation_gain"]["mean"]) == (["sweep/run"], pytest.approx(7 / 129))
    best = json.loads(Path("sweep/run/summary.json").read_text())["best"]
    Path("sweep/run/summary.json").unlink()
    cli("train", *OFFLINE, "data.labels=labels.jsonl", "output=sweep/run")
    # Its speed could not be measured again to the digit, so this came from the state.
    assert json.loads(Path("sweep/run/summary.json").read_text())["best"] == best


def test_encoder(cli):
    words = [*DATA, "device=cpu", "jobs=1", "data.labels=labels.jsonl", "optimizer.steps=1"]
    cli("train", *words, "optimizer.head_only_steps=1", "init=pretrained", "model=inherit", "output=tuned")
    tuned = load_policy(Path("tuned/policy.safetensors")).state_dict()
    with safetensors.safe_open("pretrained/encoder.safetensors", "pt") as file:
        names = [name for name in list(file.keys()) if name.startswith("encoder.")]
        assert names and all(file.get_tensor(name).equal(tuned[name]) for name in names)


def test_actor_and_online_state(llvm):
    import torch

    from rlcompopt.training.online.run import OnlineState
    from rlcompopt.training.resume import load_state

    actor = load_actor(Path("online/policy.safetensors"))
    actor.header.check(llvm, "the sample")
    assert (actor.header.steps, actor.header.validation_gain) == (3, pytest.approx(-0.62963, abs=1e-5))
    optimizer = torch.optim.Adam(actor.parameters())
    state = load_state(Path("online/state.safetensors"), OnlineState, actor, optimizer)
    assert (state.update, state.episodes, len(optimizer.state)) == (1, 2, len(list(actor.parameters())))


def test_validation():
    header, cases = stream_lines(Path("validation.jsonl"), Header, Case)
    assert header.toolchain == "llvm-22.1.0"
    assert [(case.passes, case.verdict) for case in cases][-1] == (("prepare,sroa",), "same")


@pytest.mark.parametrize("changes", [{}, {"sequences": "in another shape"}])
def test_a_later_version_asks_for_an_upgrade(llvm, changes):
    Path("later.json").write_text(json.dumps(json.loads(Path("coreset.json").read_text()) | {"version": 2} | changes))
    with pytest.raises(InputError, match="version 2; upgrade"):
        load_coreset("later.json", llvm)
