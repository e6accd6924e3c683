"""Real learners and generators, in processes of their own, are killed, frozen, cut off and sent rubbish."""

import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import zmq

from rlcompopt.streaming.endpoint import Endpoint
from rlcompopt.streaming.keys import make_keys
from rlcompopt.streaming.messages import StreamError
from rlcompopt.streaming.uplink import Uplink
from rlcompopt.training.tracking import read_metrics

ENDLESS = ["generators=0", "optimizer.updates=100000", "optimizer.validate_every=50", "stream.timeout=3"]
BATCH = 8
# The most that a learner holds: its backlog, and the batch in training.
HELD = 3 * BATCH


def test_training_goes_on_through_every_fault(small, processes, command, tmp_path):
    keys, run = tmp_path / "keys", tmp_path / "run"
    make_keys(keys)
    make_keys(keys, "stranger")
    (keys / "clients" / "stranger.key").unlink()
    options = [*small, *ENDLESS, f"stream.keys={keys}", "stream.address=faults", "stream.max_message_mb=1"]
    killed, frozen, steady = (processes.start(*command, "generate", *options) for _ in range(3))
    trainer = processes.start(*command, "train", *options)

    def goes_on(condition=lambda line: True):
        step = processes.wait_for_metrics(condition)["step"]
        return processes.wait_for_metrics(lambda line: line["step"] >= step + 5)

    goes_on(lambda line: line["generators"] == 3)
    memory = psutil.Process(trainer.pid).memory_info().rss
    killed.kill()
    frozen.send_signal(signal.SIGSTOP)
    goes_on(lambda line: line["generators"] == 1)

    address = re.search(r"ipc://\S+", trainer.log.read_text())[0]
    with pytest.MonkeyPatch.context() as patch, zmq.Context() as context:
        patch.setattr("tempfile.tempdir", str(Path(address.removeprefix("ipc://")).parents[1]))
        with pytest.raises(StreamError, match="our key"), Uplink(Endpoint("faults", keys, "stranger"), 60) as uplink:
            uplink.wait_for_credits(1)
        # 200 MB of rubbish whose answers are never read, and then messages past the limit.
        for size, count in (((1 << 20) - 100, 200), (20 << 20, 1), (2 << 20, 1)):
            with context.socket(zmq.DEALER) as dealer:
                dealer.linger, dealer.sndhwm, dealer.sndtimeo = 0, 1, 300_000
                Endpoint("faults", keys).connect(dealer)
                with dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                    for _ in range(count):
                        dealer.send(bytes(size))
                    if count == 1:
                        assert monitor.poll(300_000)
                    processes.wait_for_metrics(lambda line: line["malformed"] == 200)
                    dealer.disable_monitor()
    frozen.send_signal(signal.SIGCONT)
    goes_on(lambda line: line["generators"] == 2)
    assert psutil.Process(trainer.pid).memory_info().rss < memory + (100 << 20)

    trainer.kill()
    trainer.wait()
    first_life = read_metrics(run)
    trainer = processes.start(*command, "train", *options)
    goes_on(lambda line: line["step"] > first_life[-1]["step"] and line["generators"] == 2)
    for generator in (frozen, steady):
        generator.terminate()
    survivors = [processes.counts(generator, 128 + signal.SIGTERM) for generator in (frozen, steady)]
    trainer.kill()
    lines = [line for line in read_metrics(run) if "loss" in line]
    assert [line["step"] for line in lines] == list(range(1, len(lines) + 1))
    assert max(line["max_lag"] for line in lines) <= 4
    assert all(line["trained"] == BATCH * line["step"] and line["waiting"] <= HELD for line in first_life)
    # Lost are only those that a learner still held when it, or their sender, was ended.
    assert all(counts["trained"] and 0 <= counts["lost"] <= 2 * HELD + 1 for counts in survivors)
    assert sum(counts["trained"] for counts in survivors) <= first_life[-1]["trained"] + lines[-1]["trained"] + 4 * HELD


def test_runs_do_not_mix(cli, small, processes, command, tmp_path, monkeypatch):
    processes.start(*command, "train", *small, *ENDLESS)
    monkeypatch.setattr("tempfile.tempdir", processes.environment["TMPDIR"])
    assert "other programs" in cli("generate", *small, "data.train=samples/c", fails=True)
    assert "another learner" in cli("train", *small, "generators=0", f"output={tmp_path}/second", fails=True)
    monkeypatch.setenv("TMPDIR", processes.environment["TMPDIR"])
    cli("train", *small, f"output={tmp_path}/second")
    assert read_metrics(tmp_path / "run")[-1]["received"] == 0


@pytest.fixture
def hosts(processes):
    """The words that run a command on each of two hosts, which are joined by one cable and nothing else."""
    try:
        probe = "nsenter --version && ip link add name near type veth peer name far"
        subprocess.run(["unshare", "--map-root-user", "--net", "sh", "-c", probe], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"needs unshare, nsenter, ip, and leave to make namespaces: {getattr(error, 'stderr', error)}")

    def new_host(*creator):
        holder = processes.start(*creator, "--net", "sh", "-c", "echo ready && exec sleep 3600")
        processes.wait_until(lambda: "ready" in holder.log.read_text())
        return holder.pid, ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]

    _, near = new_host("unshare", "--map-root-user")
    other, far = new_host(*near, "unshare")
    subprocess.run([*near, *f"ip link add name near type veth peer name far netns {other}".split()], check=True)
    for host, name, address in ((near, "near", "10.7.0.1/24"), (far, "far", "10.7.0.2/24")):
        subprocess.run([*host, "sh", "-c", f"ip address add {address} dev {name} && ip link set {name} up"], check=True)
    return near, far


def test_two_hosts_train_together_and_recover_from_a_partition(hosts, small, processes, command, tmp_path):
    near, far = hosts
    make_keys(tmp_path / "keys")
    options = [*small, *ENDLESS, f"stream.keys={tmp_path}/keys", "stream.address=tcp://10.7.0.1:5555"]
    generator = processes.start(*far, *command, "generate", *options)
    processes.start(*near, *command, "train", *options)
    processes.wait_for_metrics(lambda line: line["step"] >= 5)

    complaints = generator.log.read_text().count("waiting for a learner")
    subprocess.run([*near, "ip", "link", "set", "near", "down"], check=True)
    processes.wait_until(lambda: generator.log.read_text().count("waiting for a learner") > complaints)
    stalled = read_metrics(tmp_path / "run")[-1]["step"]
    subprocess.run([*near, "ip", "link", "set", "near", "up"], check=True)
    processes.wait_for_metrics(lambda line: line["step"] >= stalled + 10)

    generator.terminate()
    counts = processes.counts(generator, 128 + signal.SIGTERM)
    last = processes.wait_for_metrics(lambda line: line["trained"] >= counts["trained"])
    # The partition lost none: all are with the learner, less one that the signal may have cut short.
    assert last["received"] <= counts["sent"] and counts["lost"] <= HELD + 1
    assert counts["trained"] >= BATCH * (stalled + 10)
