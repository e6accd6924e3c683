import json
from contextlib import closing

from rlcompopt.training.tracking import Tracker, read_metrics


def test_going_on_drops_the_lines_of_lost_work(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step":1,"loss":3}\n{"step":2,"loss":2}\n{"step":3,"lo')
    with closing(Tracker(tmp_path, {}, resumed_at=1)) as tracker:
        tracker.log(2, {"loss": 1})
    assert read_metrics(tmp_path) == [{"step": 1, "loss": 3}, {"step": 2, "loss": 1}]


def test_wandb_gets_every_line(cli, toy, tmp_path, monkeypatch):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    cli("train", *toy.words, "model=mlp", f"output={tmp_path}/off")
    assert not (tmp_path / "off" / "wandb").exists()
    cli("train", *toy.words, "model=mlp", "wandb=true", f"output={tmp_path}/on")
    wandb.teardown()
    (log,) = (tmp_path / "on" / "wandb").glob("offline-run-*/*.wandb")
    # Its records hold each value as JSON text.
    records = log.read_bytes()
    assert b"validation_gain" in records and b"batch_nodes" in records
    assert [json.dumps(line["loss"]).encode() in records for line in read_metrics(tmp_path / "on")] == [True] * 3
