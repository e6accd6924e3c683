import json
import shutil

import pytest

from rlcompopt.search.coreset import read_coreset
from rlcompopt.search.labels import read_labels
from rlcompopt.search.records import Coreset
from rlcompopt.storage import write_json


@pytest.fixture
def small_coreset(llvm, tmp_path):
    coreset = Coreset(
        compiler="llvm", toolchain=llvm.toolchain, objective="instructions", sequences=(("sroa",), ("gvn", "adce"))
    )
    write_json(tmp_path / "small.json", coreset)
    return tmp_path / "small.json"


def test_merged_labels_are_those_of_one_run(cli, small_coreset, tmp_path):
    words = ["label", "--programs", "samples/c", "--coreset", small_coreset, "-o"]
    cli(*words, tmp_path / "whole.jsonl")
    words.append(merged := tmp_path / "merged.jsonl")
    cli(*words, "--shard", "0/2")
    assert "lacks the shards [1] of 2" in cli(*words, "--merge", "2", fails=True)
    assert "other shards" in cli(*words, "--shard", "1/3", fails=True)
    assert "other seed" in cli(*words, "--shard", "1/2", "--seed", "1", fails=True)
    cli(*words, "--shard", "1/2")
    parts = sorted((tmp_path / "merged.jsonl.shards").glob("*.jsonl"))
    assert [len(read_labels(part)[1]) for part in parts] == [2, 1]

    parts[0].write_bytes(parts[0].read_bytes()[:-5])
    assert "run the shards again" in cli(*words, "--merge", "2", fails=True)
    assert not merged.exists()
    cli(*words, "--shard", "0/2")
    cli(*words, "--merge", "2")
    cli(*words, "--merge", "2")
    assert sorted(merged.read_text().splitlines()) == sorted((tmp_path / "whole.jsonl").read_text().splitlines())


def test_a_merged_coreset_is_chosen_from_those_of_the_shards(cli, tmp_path):
    words = ["coreset", "--programs", "samples/c", "--objective", "instructions", "--size", "2", "--random", "4"]
    words += ["--max-length", "6", "--generations", "0", "--no-prune", "-o", tmp_path / "coreset.json"]
    for shard in ("0/2", "1/2", "1/2"):
        cli(*words, "--shard", shard)
    cli(*words, "--merge", "2")
    first, second = (set(read_coreset(tmp_path / f"coreset.json.shards/{index}.json").sequences) for index in (0, 1))
    assert first.isdisjoint(second)
    assert set() < set(read_coreset(tmp_path / "coreset.json").sequences) <= first | second
    assert "exists" in cli(*words, "--merge", "2", fails=True)


def test_more_shards_than_programs_are_refused(cli, tmp_path):
    assert "too few" in cli(
        "label", "--programs", "samples/c", "--shard", "0/4", "-o", tmp_path / "a.jsonl", fails=True
    )


def test_a_merged_evaluation_is_that_of_one_run_with_its_failures(cli, samples, small_coreset, tmp_path):
    shutil.copytree(samples["matrix"].parent, programs := tmp_path / "programs")
    (programs / "broken.c").write_text("int f(")
    words = ["evaluate", "--programs", programs, "--policy", small_coreset, "--no-searches", "--json"]
    whole = json.loads(cli(*words))
    assert "add -o" in cli(*words, "--shard", "0/2", fails=True)
    words += ["-o", tmp_path / "scores"]
    for shard in ("0/2", "1/2"):
        cli(*words, "--shard", shard)

    (programs / "new.c").write_text("int x;")
    assert "programs have changed" in cli(*words, "--merge", "2", fails=True)
    (programs / "new.c").unlink()
    small_coreset.write_text((original := small_coreset.read_text()).replace("sroa", "gvn"))
    assert "other contents of small.json" in cli(*words, "--merge", "2", fails=True)
    small_coreset.write_text(original)
    assert json.loads(cli(*words, "--merge", "2")) == whole
    assert (whole["programs"], whole["failures"]) == (4, 1)
    assert (tmp_path / "scores" / "report.html").exists()
