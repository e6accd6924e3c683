import select
import shutil
import socket
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest
import zmq

from rlcompopt.cli.launch import path_override
from rlcompopt.cli.online import online_config
from rlcompopt.errors import InputError
from rlcompopt.streaming.endpoint import Endpoint
from rlcompopt.streaming.intake import open_intake
from rlcompopt.streaming.messages import ANSWERS, Deliver, Heartbeat, StreamError, decode, encode
from rlcompopt.streaming.uplink import Uplink
from rlcompopt.training.online.sources import StreamSource

LOOPBACK = "tcp://127.0.0.1:*"


@pytest.fixture
def keys(cli, tmp_path):
    cli("keys", tmp_path / "our keys")
    return tmp_path / "our keys"


def test_a_generator_may_start_first_and_is_held_back_by_credits(terms, make_rollout):
    with Uplink(Endpoint(), 60) as uplink, ThreadPoolExecutor() as threads:
        early = threads.submit(uplink.wait_for_credits, 100)
        with open_intake(Endpoint(), terms) as intake:
            intake.publish(0, b"task", b"weights")
            assert (early.result(), uplink.weights.tensors) == (terms.capacity, b"weights")
            for number in range(terms.capacity + 1):
                uplink.send(make_rollout(str(number)))
            uplink.send(make_rollout(nodes=terms.max_bytes))
            held_back = threads.submit(uplink.wait_for_credits, 100)
            assert [rollout.program for rollout in intake.take(2)] == ["0", "1"]
            assert held_back.result() == 2
            intake.publish(1, b"task", b"newer")
            finishing = threads.submit(intake.finish)
            while uplink.wait_for_credits(1):
                pass
            uplink.close()
            finishing.result()
    assert uplink.counts() == {"sent": 8, "trained": 2, "stale": 4, "refused": 2, "lost": 0}


def test_by_default_only_this_user_can_connect(terms):
    with open_intake(Endpoint(), terms) as intake:
        folder = Path(intake.address.removeprefix("ipc://")).parent
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        with pytest.raises(InputError, match="another learner"), open_intake(Endpoint(), terms):
            pass
    folder.chmod(0o755)
    with pytest.raises(InputError, match="only you"), open_intake(Endpoint(), terms):
        pass
    for address, reason in ((LOOPBACK, "needs stream.keys"), ("ipc://anywhere", "neither"), ("../up", "neither")):
        with pytest.raises(InputError, match=reason):
            Endpoint(address)


def test_only_allowed_keys_get_in(cli, terms, keys, tmp_path):
    before = {path: path.read_bytes() for path in keys.rglob("*.key*")}
    assert {stat.S_IMODE(path.stat().st_mode) for path in before} == {0o600}
    cli("keys", keys, "--client", "second")
    assert before.items() < {path: path.read_bytes() for path in keys.rglob("*.key*")}.items()
    other, unlisted = tmp_path / "other", tmp_path / "unlisted"
    for folder in (other, unlisted):
        cli("keys", folder)
    shutil.copy(keys / "learner.key", unlisted)

    with open_intake(Endpoint(LOOPBACK, keys), terms) as intake:
        intake.publish(0, b"", b"")
        with (
            pytest.raises(StreamError, match="does not allow our key"),
            Uplink(Endpoint(intake.address, unlisted), 60) as up,
        ):
            up.wait_for_credits(1)
        with pytest.raises(StreamError, match="no learner"), Uplink(Endpoint(intake.address, other), 1, 0.5) as up:
            up.wait_for_credits(1)
        with zmq.Context() as context, context.socket(zmq.DEALER) as keyless:
            keyless.linger = 0
            with keyless.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                keyless.connect(intake.address)
                assert monitor.poll(60_000)
                keyless.disable_monitor()
        assert intake.counts()["generators"] == 0
        with Uplink(Endpoint(intake.address, keys, "second"), 60) as uplink:
            assert uplink.wait_for_credits(1) == 1

    for damage, reason in (
        (lambda secret: secret.chmod(0o644), "chmod 600"),
        (lambda secret: (secret.chmod(0o600), secret.write_text("public-key = 1")), "damaged"),
        (Path.unlink, "no such file"),
    ):
        damage(keys / "learner.key_secret")
        with pytest.raises(InputError, match=reason), open_intake(Endpoint(LOOPBACK, keys), terms):
            pass


def test_a_shared_folder_of_keys_leads_to_each_new_learner(terms, keys, monkeypatch):
    # The loopback in place of every interface.
    monkeypatch.setattr("rlcompopt.streaming.endpoint._ANY_PORT", LOOPBACK)
    monkeypatch.setattr(socket, "gethostname", lambda: "127.0.0.1")
    with Uplink(Endpoint(keys=keys), 60) as uplink, ThreadPoolExecutor() as threads:
        for weights in (b"first", b"second"):
            early = threads.submit(uplink.wait_for_credits, 1)
            with open_intake(Endpoint(keys=keys), terms) as intake:
                intake.publish(0, b"", weights)
                assert (early.result(), uplink.weights.tensors) == (1, weights)
    assert not (keys / "address").exists()


def test_malformed_and_oversized_messages_do_no_harm(terms):
    with open_intake(Endpoint(), terms) as intake, zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger, dealer.rcvtimeo = 0, 60_000
        dealer.connect(intake.address)
        beat = encode(Heartbeat("a" * 16))
        for frames in ([b""], [b"\x80\x04K\x01."], [beat[:-1]], [beat, beat]):
            dealer.send_multipart(frames)
            assert decode(dealer.recv(), ANSWERS).reason
        with dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            dealer.send(beat + bytes(terms.max_bytes))
            assert monitor.poll(60_000)
            dealer.disable_monitor()
        intake.publish(0, b"", b"")
        with Uplink(Endpoint(), 60) as uplink:
            assert uplink.wait_for_credits(1) == 1
        assert (intake.counts()["malformed"], intake.counts()["received"]) == (4, 0)


def test_heartbeats_keep_credits_through_a_long_episode(terms, make_rollout):
    with open_intake(Endpoint(), replace(terms, timeout=2)) as intake, Uplink(Endpoint(), 60) as uplink:
        intake.publish(0, b"", b"")
        uplink.wait_for_credits(1)
        time.sleep(3)  # the episode
        uplink.send(make_rollout())
        assert len(intake.take(1)) == 1


def unreliable_relay(listener, port, answers_per_connection):
    """Passes requests on, and hangs up in place of passing on one of the answers."""
    with suppress(OSError):
        while True:
            with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
                left = answers_per_connection
                with suppress(ConnectionError):
                    while left:
                        source = select.select([near, far], [], [])[0][0]
                        data = source.recv(1 << 16)
                        left = left - (source is far and b"MESSAGE" in data) if data else 0
                        if left:
                            (far if source is near else near).sendall(data)


def test_nothing_is_lost_or_trained_twice_when_answers_go_missing(terms, keys, make_rollout):
    with open_intake(Endpoint(LOOPBACK, keys), terms) as intake, socket.create_server(("127.0.0.1", 0)) as listener:
        port = int(intake.address.rpartition(":")[2])
        threading.Thread(target=unreliable_relay, args=(listener, port, 4), daemon=True).start()
        intake.publish(0, b"", b"")
        trained = []
        with Uplink(Endpoint(f"tcp://127.0.0.1:{listener.getsockname()[1]}", keys), 60) as uplink:
            for number in range(8):
                uplink.wait_for_credits(1)
                uplink.send(make_rollout(str(number), uplink.weights.version))
                trained += intake.take(1)
                intake.publish(number + 1, b"", b"")
        listener.shutdown(socket.SHUT_RDWR)
        assert [rollout.program for rollout in trained] == list("01234567")
        assert intake.counts()["received"] == intake.counts()["trained"] == uplink.counts()["sent"] == 8


def test_a_message_of_just_the_limit_gets_through_encryption(terms, keys, make_rollout):
    rollout = make_rollout(nodes=100)
    limit = len(encode(Deliver("a" * 16, 0, "a" * 16, rollout)))
    with (
        open_intake(Endpoint(LOOPBACK, keys), replace(terms, max_bytes=limit)) as intake,
        Uplink(Endpoint(intake.address, keys), 60, patience=20) as uplink,
    ):
        intake.publish(0, b"", b"")
        # Together far more than one message may have.
        for _ in range(20):
            uplink.wait_for_credits(1)
            uplink.send(rollout)
            assert intake.take(1, 60) == [rollout]
        assert intake.counts()["malformed"] == 0


def test_a_message_that_never_ends_costs_its_connection_and_no_other(terms, keys):
    with (
        open_intake(Endpoint(LOOPBACK, keys), terms) as intake,
        socket.create_server(("127.0.0.1", 0)) as listener,
        Uplink(Endpoint(intake.address, keys), 60) as uplink,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as dealer,
    ):
        intake.publish(0, b"", b"")
        uplink.wait_for_credits(1)
        dealer.linger = 0
        Endpoint(f"tcp://127.0.0.1:{listener.getsockname()[1]}", keys).connect(dealer)
        dealer.send_multipart([bytes(terms.max_bytes // 2)] * 20)
        # Relay half of it, so that its last frame never comes.
        port, left = int(intake.address.rpartition(":")[2]), 5 * terms.max_bytes
        near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port), 60)
        with near, far, suppress(ConnectionError):
            while left > 0:
                source = select.select([near, far], [], [])[0][0]
                data = source.recv(1 << 12)
                (far if source is near else near).sendall(data)
                left -= len(data) or left
            assert far.recv(1) == b""
        assert uplink.wait_for_credits(2) == 2
        while not intake.counts()["malformed"]:
            time.sleep(0.01)
        assert intake.counts()["malformed"] == 1


def test_a_runs_own_generators_reach_it_on_any_port(terms, keys):
    config = online_config([f"stream.address='{LOOPBACK}'", path_override("stream.keys", keys), "generators=1"])
    addresses = []
    with ExitStack() as stack:
        source = StreamSource(stack, config, terms.shape, lambda to: addresses.append(to) or subprocess.Popen(["true"]))
        source.publish(0, b"", b"")
        with Uplink(Endpoint(addresses[0], keys), 60) as uplink:
            assert uplink.wait_for_credits(1) == 1
    with pytest.raises(InputError, match="above 65535"):
        Endpoint("tcp://127.0.0.1:70000", keys)
