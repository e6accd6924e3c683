import json
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import rlcompopt
from rlcompopt.evaluation.metrics import score

CHECKOUT = Path(__file__).parents[2]


def test_metrics_on_figures_worked_by_hand():
    result = score(["a", "a", "a", "b"], [100, 100, 200, 10], [50, 100, 220, 8])
    assert result.mean_over_oz == pytest.approx((0.4 / 3 + 0.2) / 2)
    assert result.geometric_mean_over_oz == pytest.approx(((2 / 1.1) ** (1 / 3) * 1.25) ** 0.5)
    assert result.pooled_gain == pytest.approx(32 / 410)
    assert result.interquartile_mean == pytest.approx(0.1)
    assert (result.smaller, result.larger) == (2, 1)
    assert result.interval[0] < result.mean_over_oz < result.interval[1]
    assert result.suites["b"].interval == pytest.approx((0.2, 0.2))


def test_bytes_are_those_of_optimize_and_a_failure_stays_in_the_mean(cli, samples, tmp_path):
    suite = tmp_path / "programs" / "<b>$x$ & y"
    suite.mkdir(parents=True)
    shutil.copy(samples["matrix"], suite / "<img src=x>.c")
    (suite / "broken.c").write_text("<script>")
    results = json.loads(cli("evaluate", "--programs", suite.parent, "--json", "-o", tmp_path / "out"))
    written = rlcompopt.optimize(samples["matrix"], tmp_path / "a.o")
    assert (results["programs"], results["failures"], results["budget"]) == (2, 1, 8)
    assert results["mean_over_oz"] == pytest.approx(written.saved / written.baseline_bytes / 2)

    tags, page, parser = [], (tmp_path / "out" / "report.html").read_text(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page)
    assert tags.count("svg") == 3 and not {"b", "img", "script", "link"} & set(tags)
    assert "&lt;b&gt;$x$ &amp; y</text>" in page
    assert "earlier results" in cli("evaluate", "--programs", suite, "-o", tmp_path / "out", fails=True)


def test_the_papers_protocol_on_both_compilers(cli, compiler, tmp_path):
    options = ["--compiler", compiler.name, "--passes", 45, "--seconds", 0.5, "-o", tmp_path]
    text = cli("evaluate", "--programs", "samples/c", *options)
    assert all(name in text for name in ("-Oz", "random search", "greedy search", "best fixed order", "oracle"))
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["budgets"], results["objective"]) == ([13, 25, 45, 100], "instructions")
    samples = json.loads((tmp_path / "paper-results.json").read_text())["samples"]
    for outcome, sample in zip(results["outcomes"], samples, strict=True):
        sizes, trajectory = outcome["sizes"], sample["ir_search_trajectory"]
        assert (len(trajectory), trajectory[0]) == (46, sample["ir_original"])
        assert [min(trajectory[: 1 + passes]) for passes in (13, 25, 45)] == sizes["policy"][:3]
        assert sizes["oracle"][0] <= sizes["policy"][-1]
        for method in sizes.values():
            assert method == sorted(method, reverse=True) and method[-1] < outcome["original"]


def test_the_oracle_of_the_papers_coreset_is_the_references(cli, reference, published):
    options = ["--policy", reference / "paper-coreset.txt", "--programs", published, "--sample", 7, "--json"]
    assert "unsafe" in cli("evaluate", *options, fails=True)
    rows = map(json.loads, (reference / "published-335.reference.jsonl").read_text().splitlines())
    best = {f"{published / row['program']}.ll": min(row["original"], *row["coreset_best"]) for row in rows}
    outcomes = json.loads(cli("evaluate", *options, "--unsafe-passes"))["outcomes"]
    assert [each["sizes"]["oracle"][0] for each in outcomes] == [best[each["program"]] for each in outcomes]


def test_eval_local_and_test_sh(cli, samples, tmp_path):
    run = tmp_path / "outputs" / "a run"
    data = [f"data.{split}={samples[name]}" for split, name in (("validation", "matrix"), ("test", "compress"))]
    cli("train", "experiment=smoke", "model=mlp", "data.train=samples/c", *data, f"output='{run}'")
    environment = os.environ | {"NUM_CPU": "1", "NUM_GPU": "0", "PYTHON": sys.executable}
    subprocess.run([CHECKOUT / "scripts" / "test.sh"], cwd=tmp_path, env=environment, check=True)
    for split in ("validation", "test"):
        assert json.loads((run / "evaluation" / split / "results.json").read_text())["mean_over_oz"] > 0
    (run / "args.pkl").write_bytes(b"not a pickle")
    words = [sys.executable, CHECKOUT / "rlcompopt" / "eval_local.py", "--args_path", run / "args.pkl"]
    assert subprocess.check_output(words, text=True).count("best fixed order") == 6
    failed = subprocess.run(words, env=os.environ | {"NUM_CPU": "all"}, capture_output=True, text=True)
    assert failed.returncode == 1 and "NUM_CPU must be a whole number" in failed.stderr
