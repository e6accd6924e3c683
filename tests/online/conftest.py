import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress

import pytest

from rlcompopt.training.tracking import read_metrics


@pytest.fixture
def small(llvm, samples, tmp_path):
    """Overrides for a run of a moment, on programs that need no compiling."""
    (tmp_path / "matrix.bc").write_bytes(llvm.read(samples["matrix"]).bitcode)
    (tmp_path / "compress.bc").write_bytes(llvm.read(samples["compress"]).bitcode)
    data = [f"data.train={tmp_path}/matrix.bc", f"data.validation={tmp_path}/compress.bc"]
    return ["experiment=smoke", "objective=ppo", "steps=4", "jobs=1", *data, f"output={tmp_path}/run"]


class Processes:
    """Commands in the background, each with a log, and with sockets apart from those of any real run."""

    def __init__(self, folder, sockets):
        self.folder, self.started = folder, []
        self.environment = os.environ | {"TMPDIR": sockets, "OMP_NUM_THREADS": "1"}

    def start(self, *words):
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(words, stdout=file, stderr=file, env=self.environment)
        process.log = log
        self.started.append(process)
        return process

    def wait_until(self, condition):
        deadline = time.monotonic() + 300
        while not (result := condition()):
            assert time.monotonic() < deadline, [each.log.read_text()[-2000:] for each in self.started]
            time.sleep(0.05)
        return result

    def wait_for_metrics(self, condition):
        """The first last line of the run's metrics that meets the condition."""
        return self.wait_until(lambda: list(filter(condition, read_metrics(self.folder / "run")[-1:])))[0]

    def counts(self, generator, status=0):
        assert generator.wait(300) == status, generator.log.read_text()
        return json.loads(generator.log.read_text().splitlines()[-1])


@pytest.fixture
def processes(tmp_path):
    with tempfile.TemporaryDirectory() as sockets:
        running = Processes(tmp_path, sockets)
        yield running
        for process in running.started:
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGKILL)
            process.wait()
