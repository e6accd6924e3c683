"""The text output of the command line."""

import json
import os
import subprocess

import pytest

from rlcompopt.cli.main import guarded, main


def test_optimize_prints_a_line_per_file_and_a_total(samples, size_of, tmp_path, capfd):
    files = [samples["matrix"], tmp_path / "missing.c", samples["compress"]]
    assert main(["optimize", *map(str, files), "-o", str(tmp_path), "--budget", "1"]) == 1
    *lines, total = capfd.readouterr().out.splitlines()
    objects = [tmp_path / "matrix.o", tmp_path / "compress.o"]
    assert [line.partition(";")[0] for line in lines] == [f"{path}: {size_of(path)} bytes" for path in objects]
    assert total.startswith(f"total of 2 files: {sum(map(size_of, objects))} bytes; ")
    assert total.endswith("; 1 file failed")


def test_verbose_prints_the_plan_that_json_has(cli, samples, tmp_path):
    arguments = ["optimize", samples["matrix"], "-o", tmp_path, "--budget", "2"]
    _, _, plan = cli(*arguments, "--verbose").partition("\n  plan: ")
    assert "".join(plan.split()) == json.loads(cli(*arguments, "--json"))["pipeline"]


@pytest.mark.parametrize("is_stderr_closed", [False, True])
@pytest.mark.parametrize("arguments", ["--help", "toolchain", "optimize a.c", "train --multirun --dry-run seed=0,1"])
def test_a_closed_pipe_ends_a_command_quietly(command, tmp_path, monkeypatch, arguments, is_stderr_closed):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    (tmp_path / "a.c").write_text("int get_zero(void) { return 0; }")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        stderr = pipe if is_stderr_closed else subprocess.PIPE
        process = subprocess.run([*command, *arguments.split()], cwd=tmp_path, stdout=pipe, stderr=stderr)
    assert process.returncode == 141
    assert not process.stderr


def test_another_broken_pipe_is_reported(capfd):
    reader, writer = os.pipe()
    os.close(reader)
    assert guarded(lambda: os.write(writer, b"a")) == 1
    os.close(writer)
    assert "Broken pipe" in capfd.readouterr().err
