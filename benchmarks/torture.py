"""Build GCC's gcc.c-torture/execute programs with clang and with rlcompopt-cc, and compare exit status and output.

python benchmarks/torture.py JOURNAL [--every N] [--levels Oz Os] [--match REGEX] [-j JOBS]

The same command resumes from JOURNAL. The programs come from Debian's gcc-12 source package, and include ieee/.
builtins/ is excluded: its programs assert which library calls GCC folds, not what C requires.
Where the output of clang's own build varies, as when it prints addresses, only the exit status is compared.
The exit status is 1 if a behaviour differs, if the wrapper fails, or if no object of ours was run.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import msgspec
from debian_sources import download_source
from wrapper_identity import compute_wrapper_digest, get_script_path

from rlcompopt import paths
from rlcompopt.cli.common import add_jobs, at_least
from rlcompopt.cli.main import guarded
from rlcompopt.compilers.clang import run_tool
from rlcompopt.compilers.llvm.definition import tool
from rlcompopt.compilers.toolchain import install_once
from rlcompopt.errors import InputError
from rlcompopt.parallel import each_finished
from rlcompopt.storage import Journal, Stored
from rlcompopt.validation.running import Behaviour, Runner

GCC_SHA256 = "b8298be16aeeb96a889c6afed0a8e2241b47452e89cc81fe65ea849d5c740fcb"
INNER_ARCHIVE = "gcc-12-12.2.0/gcc-12.2.0-dfsg.tar.xz"
EXECUTE_DIRECTORY = "gcc-12.2.0/gcc/testsuite/gcc.c-torture/execute"
# Unlike -w, this also disables the diagnostics of pre-C99 code that clang makes errors by default.
COMMON_FLAGS = ("-Wno-everything", "-fcommon")
RUN_TIMEOUT_SECONDS = 60
# Directives with a target selector do not match.
OPTIONS_DIRECTIVE = re.compile(rb'\{ dg-(?:additional-)?options (?:\{ )?"([^"]*)"\s*\}')

Verdict = Literal[
    "clang fails", "same object", "same behaviour", "same status", "different behaviour", "wrapper failed"
]


class Header(Stored, kw_only=True, tag="rlcompopt.torture"):
    wrapper: str
    flags: tuple[str, ...]


class Result(msgspec.Struct, frozen=True):
    program: str
    level: str
    verdict: Verdict
    detail: str = ""


def extract_programs(output_directory: Path) -> None:
    with (
        tarfile.open(download_source("gcc-12", GCC_SHA256)) as outer,
        tarfile.open(fileobj=outer.extractfile(INNER_ARCHIVE), mode="r|xz") as inner,
    ):
        members = (member for member in inner if member.name.startswith(EXECUTE_DIRECTORY))
        inner.extractall(output_directory, members, filter="data")


@cache
def is_supported(flag: str) -> bool:
    command = [tool("clang"), flag, "-fsyntax-only", "-x", "c", "/dev/null"]
    return subprocess.run(command, capture_output=True).returncode == 0


def read_options(source: Path) -> list[str]:
    """The flags of the program's dg-options, except optimization levels and those that only GCC has."""
    flags = shlex.split(b" ".join(OPTIONS_DIRECTIVE.findall(source.read_bytes())).decode())
    return [flag for flag in flags if not flag.startswith("-O") and is_supported(flag)]


def link_and_run(object_path: Path, runner: Runner) -> Behaviour:
    run_tool(tool("clang"), [object_path.name, "-lm", "-o", "program"], "linking", directory=object_path.parent)
    return runner.run("./program", object_path.parent, RUN_TIMEOUT_SECONDS)


def compare_builds(source: Path, level: str, runner: Runner, directory: Path) -> tuple[Verdict, str]:
    clang_object, our_object = directory / "clang.o", directory / "ours.o"
    arguments = [f"-{level}", *COMMON_FLAGS, *read_options(source), "-c", str(source), "-o"]
    # Each step sets the verdict that its failure gives.
    failure: Verdict = "clang fails"
    try:
        run_tool(tool("clang"), [*arguments, str(clang_object)], source.name, directory=directory)
        failure = "wrapper failed"
        run_tool(get_script_path("rlcompopt-cc"), [*arguments, str(our_object)], source.name, directory=directory)
        if our_object.read_bytes() == clang_object.read_bytes():
            return "same object", ""
        failure = "clang fails"
        expected = link_and_run(clang_object, runner)
        if expected.status != 0:
            return failure, "timeout" if expected.status is None else str(expected)
        failure = "different behaviour"
        actual = link_and_run(our_object, runner)
        difference = actual.difference_from(expected)
        if difference and actual.status == expected.status and link_and_run(clang_object, runner) != expected:
            return "same status", "the output of clang's build differs between two runs"
    except InputError as error:
        return failure, str(error)[:500]
    return (failure, difference) if difference else ("same behaviour", "")


def print_report(results: list[Result], levels: list[str]) -> bool:
    """Return whether the run passed."""
    failures = [result for result in results if result.verdict in ("different behaviour", "wrapper failed")]
    for result in failures:
        print(f"{result.verdict.upper()}: {result.program} -{result.level}: {result.detail}")
    for level in levels:
        counts = Counter(result.verdict for result in results if result.level == level)
        summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in get_args(Verdict))
        print(f"-{level}: {counts.total()} programs: {summary}")
    return not failures and any(result.verdict == "same behaviour" for result in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("journal", type=Path)
    parser.add_argument("--every", type=at_least(1), default=1, metavar="N", help="only every Nth program")
    parser.add_argument("--levels", nargs="+", choices=("Oz", "Os"), default=["Oz", "Os"])
    parser.add_argument("--match", type=re.compile, default="", metavar="REGEX", help="only programs with such a name")
    add_jobs(parser)
    arguments = parser.parse_args()

    root = install_once(paths.cache("debian-sources", "gcc-torture"), extract_programs) / EXECUTE_DIRECTORY
    names = sorted(str(path.relative_to(root)) for pattern in ("*.c", "ieee/*.c") for path in root.glob(pattern))
    selected = list(filter(arguments.match.search, names))[:: arguments.every]
    cases = [(name, level) for name in selected for level in arguments.levels]
    header = Header(wrapper=compute_wrapper_digest(), flags=COMMON_FLAGS)
    with closing(Journal(arguments.journal, header, Result)) as journal, closing(Runner()) as runner:

        def run_case(case: tuple[str, str]) -> Result:
            name, level = case
            with tempfile.TemporaryDirectory() as directory:
                return Result(name, level, *compare_builds(root / name, level, runner, Path(directory)))

        results = {(result.program, result.level): result for result in journal.records}
        pending = [case for case in cases if case not in results]
        for index, result in each_finished(run_case, pending, arguments.jobs, "programs"):
            journal.append(result)
            results[pending[index]] = result
    return 0 if print_report([results[case] for case in cases], arguments.levels) else 1


if __name__ == "__main__":
    sys.exit(guarded(main))
