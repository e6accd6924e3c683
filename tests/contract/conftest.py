import subprocess

import pytest

from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.output import write
from rlcompopt.compilers.llvm.stages import parse_pipeline


@pytest.fixture
def load_program(llvm, tmp_path):
    """Returns the program of a C source text, and its baseline."""

    def load(source, *flags, level="-Oz"):
        (path := tmp_path / "program.c").write_text(source)
        program = llvm.read(path, flags, level=level)
        return program, Baseline(llvm, program, llvm.oz_object(program))

    return load


@pytest.fixture
def check_plan(llvm, load_program):
    """Returns the object of a plan, or raises CompilerFailure if it fails a check."""

    def check(source, plan, *flags, level="-Oz"):
        program, baseline = load_program(source, *flags, level=level)
        return write(llvm, program, parse_pipeline(llvm, plan), baseline).object

    return check


@pytest.fixture
def run_objects(llvm, tmp_path):
    """Links objects with a main program, and returns the exit status and the output of a run with a 1 MiB stack."""

    def run(main_source, *objects):
        (tmp_path / "main.c").write_text(main_source)
        subprocess.run([llvm.tool("clang"), "-w", "main.c", *objects, "-o", "program"], cwd=tmp_path, check=True)
        command = "ulimit -s 1024 -c 0; exec ./program"
        result = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return result.returncode, result.stdout

    return run
