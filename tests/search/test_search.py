import json
import subprocess
import time
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcompopt import InputError
from rlcompopt.search.coreset import load_coreset, select_greedily
from rlcompopt.search.labels import read_labels

SMALL = ["--programs", "samples/c", "--size", 3, "--budget", 2, "--max-length", 12, "--random", 9, "--children", 12]


def kill_once_it_has_written(words, journal, lines):
    with subprocess.Popen([str(word) for word in words], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (journal.exists() and journal.read_bytes().count(b"\n") >= lines):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -9
    with journal.open("ab") as file:
        file.write(b'{"cut in the midd')


@given(st.integers(0, 2**32))
def test_greedy_selection_keeps_its_guarantee(seed):
    gains = np.random.default_rng(seed).random((7, 9)) ** 4
    gains -= gains.min(axis=0)
    chosen = select_greedily(gains, 3)
    best = max(gains[list(rows)].max(axis=0).sum() for rows in combinations(range(7), 3))
    assert chosen[0] == gains.sum(axis=1).argmax()
    assert gains[chosen].max(axis=0).sum() >= (1 - 1 / np.e) * best


def test_greedy_selection_prefers_a_complement_to_a_copy():
    assert select_greedily(np.array([[5.0, 0], [4.9, 0], [0, 1]]), 3) == [0, 2]


def test_evolution_improves_and_pruning_shortens(cli, compiler, tmp_path):
    def mine(name, *options):
        path = tmp_path / f"{name}.json"
        cli("coreset", *SMALL, "--compiler", compiler.name, "--objective", "instructions", *options, "-o", path)
        labels = tmp_path / f"{name}.jsonl"
        cli("label", "--compiler", compiler.name, "--coreset", path, "--programs", "samples/c", "-o", labels)
        coreset, labels = read_labels(labels)
        return sum(min(map(min, label.sizes)) / label.baseline for label in labels.values()), coreset.sequences

    at_random, _ = mine("random", "--generations", 0, "--no-prune")
    evolved, long = mine("evolved", "--generations", 8, "--no-prune")
    pruned, short = mine("pruned", "--generations", 8)
    assert evolved < at_random and pruned < at_random
    assert np.mean(list(map(len, short))) < np.mean(list(map(len, long)))


def test_a_killed_search_goes_on_to_the_same_coreset(cli, command, tmp_path):
    words = ["coreset", *SMALL, "--generations", 3, "-o"]
    cli(*words, tmp_path / "unbroken.json")
    kill_once_it_has_written([*command, *words, tmp_path / "a.json"], tmp_path / "a.search.jsonl", 12)
    cli(*words, tmp_path / "a.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "unbroken.json").read_text()
    assert "exists" in cli(*words, tmp_path / "a.json", fails=True)


def test_killed_labelling_goes_on_to_the_same_labels(cli, command, tmp_path):
    words = ["label", "--programs", "samples/c", "-j", 1, "-o"]
    cli(*words, tmp_path / "unbroken.jsonl")
    kill_once_it_has_written([*command, *words, tmp_path / "a.jsonl"], tmp_path / "a.jsonl", 2)
    cli(*words, tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == (tmp_path / "unbroken.jsonl").read_text()


def test_labels_count_failures_follow_edits_and_keep_to_one_coreset(cli, tmp_path):
    (tmp_path / "a.c").write_text("int f( {")
    words = ["label", "--programs", tmp_path / "a.c", "-o", tmp_path / "labels.jsonl"]
    cli(*words, fails=True)
    assert "expected" in read_labels(tmp_path / "labels.jsonl")[1][str(tmp_path / "a.c")].error
    baselines = []
    for body in ("1", "x * x / 77"):
        (tmp_path / "a.c").write_text(f"int f(int x) {{ return {body}; }}")
        assert "0 programs and 0 sequences failed" in cli(*words)
        baselines += [label.baseline for label in read_labels(tmp_path / "labels.jsonl")[1].values()]
    assert baselines[0] < baselines[1]
    assert "other coreset" in cli(*words, "--compiler", "compilergym", fails=True)


def test_the_test_split_is_never_mined_or_trained_on(cli, samples, tmp_path):
    cli("corpus", "add", samples["matrix"].parent, "--split", "test", "--corpus", tmp_path)
    assert "test split" in cli("coreset", "--programs", "test", "--corpus", tmp_path, "-o", tmp_path / "a", fails=True)
    assert "test split" in cli("train", "experiment=smoke", "data.train=test", f"data.corpus={tmp_path}", fails=True)


def test_the_papers_coreset_and_labels_are_read(llvm, compilergym, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf(111, 53)\r\n\r\n(10,)\r\n")
    coreset = load_coreset(tmp_path / "a.txt", compilergym)
    assert coreset.sequences == (("-sroa", "-instcombine"), ("-simplifycfg",))
    with pytest.raises(InputError, match="is for the compiler compilergym"):
        load_coreset(tmp_path / "a.txt", llvm)
    sample = {"benchmark": "benchmark://npb-v0/1", "ir_original": 90, "ir_compiler": 50, "all_ir_searches": [40, 80]}
    sequences = {"name": "mine", "actionseqs": [{"actions": [111, 53]}, {"actions": [10]}]}
    (tmp_path / "a.json").write_text(json.dumps({"action_sequences": sequences, "samples": [sample]}))
    same, labels = read_labels(tmp_path / "a.json")
    label = labels["benchmark://npb-v0/1"]
    assert (same, label.suite, label.baseline, label.sizes) == (coreset, "npb-v0", 50, ((90, 40), (80,)))
    for text, message in (("(1, 124)", "no action 124"), ("(1, -2)", "line 1")):
        (tmp_path / "a.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            load_coreset(tmp_path / "a.txt", compilergym)
