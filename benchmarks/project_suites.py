"""Build real projects with clang and with the wrapper, run their own test suites, and compare each test's verdict.

python benchmarks/project_suites.py JOURNAL [--projects NAME...] [--levels Oz Os] [--clang-only] [-j JOBS]

The same command resumes from JOURNAL, which holds one record per project, level and compiler. The sources come from
Debian. The exit status is 1 if a build fails, a verdict differs, no test passes, or no object of a build is ours.
"""

import argparse
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import NamedTuple

import msgspec
from debian_sources import download_source
from wrapper_identity import compute_wrapper_digest, get_script_path

from rlcompopt.cli.common import add_jobs
from rlcompopt.cli.main import guarded
from rlcompopt.compilers.llvm.definition import tool
from rlcompopt.parallel import core_count
from rlcompopt.storage import Journal, Stored

CLANG, WRAPPER = "clang", "wrapper"
TEST_TIMEOUT_SECONDS = 300
CTEST_COMMAND = ("ctest", "--verbose", "--timeout", str(TEST_TIMEOUT_SECONDS))
CTEST_PATTERN = r"Test +#\d+: (?P<name>\S+) \.*[ *]*(?P<verdict>\S.*?) +[\d.]+ sec$"
PASSING_VERDICTS = ("pass", "passed")


class Project(NamedTuple):
    sha256: str
    cmake_options: tuple[str, ...] = ()
    # Regular expressions with the groups `name` and `verdict`, for lines of the output of `test_command`.
    verdict_patterns: tuple[str, ...] = (CTEST_PATTERN,)
    test_command: tuple[str, ...] = CTEST_COMMAND
    source_subdirectory: str = "."
    target: str = "all"


PROJECTS = {
    "cjson": Project(  # 1.7.15
        "5308fd4bd90cef7aa060558514de6a1a4a0819974a26e6ed13973c5f624c24b2",
        # The custom flags include -Werror, with warnings that are newer than the project.
        ("-DENABLE_CUSTOM_COMPILER_FLAGS=OFF", "-DENABLE_CJSON_UTILS=ON"),
        (CTEST_PATTERN, r"\.c:\d+:(?P<name>\w+):(?P<verdict>PASS|FAIL|IGNORE)"),
    ),
    "jansson": Project(  # 2.14
        "c739578bf6b764aa0752db9a2fdadcfe921c78f1228c7ec0bb47fa804c55d17b",
        ("-DJANSSON_BUILD_DOCS=OFF", "-DJANSSON_EXAMPLES=OFF"),
    ),
    "expat": Project(  # 2.5.0
        "ab00ee05c7067fd10a35c5d2a4922ebba746ddd50ff83b79c828da17bbdf1757",
        ("-DEXPAT_BUILD_DOCS=OFF",),
        (r"^(?P<verdict>PASS|FAIL): (?P<name>\w+)",),
        ("tests/runtests", "--verbose"),
        source_subdirectory="expat",
        target="runtests",
    ),
    "tinyxml2": Project(  # 9.0.0, C++
        "96510f47a5db537f70dff3e83dd71fd2180cbba4aa76c589a549467e7f34bc9b",
        verdict_patterns=(CTEST_PATTERN, r"\[(?P<verdict>pass|fail)\] (?P<name>[^\[\n]*)"),
    ),
    "muparser": Project(  # 2.3.3, C++ and floating point
        "91d26d8274ae9cd9c776ee58250aeddc6b574f369eafd03b25045b858a2b8177",
        ("-DENABLE_SAMPLES=OFF", "-DENABLE_OPENMP=OFF"),
        (CTEST_PATTERN, r"testing (?P<name>[^.\n]+)\.\.\.(?P<verdict>.*)"),
    ),
    "double-conversion": Project(  # 3.2.1, C++ and floating point
        "e40d236343cad807e83d192265f139481c51fc83a1c49e406ac6ce0a0ba7cd35",
        ("-DBUILD_TESTING=ON",),
    ),
}


class Header(Stored, kw_only=True, tag="rlcompopt.project-suites"):
    wrapper: str
    projects: str


class Saving(msgspec.Struct, frozen=True):
    bytes: int
    baseline_bytes: int


class SuiteRun(msgspec.Struct, frozen=True):
    project: str
    level: str
    compiler: str
    build_error: str = ""
    build_seconds: float = 0
    test_status: int = 0
    verdicts: dict[str, str] = {}
    # For each object, the output of `rlcompopt savings --json`.
    savings: list[Saving] = []


def run_command(command: list[str | Path], directory: Path, timeout: float | None = None) -> tuple[int, str]:
    """Return the exit status, which is 124 after `timeout` seconds, and the output."""
    result = subprocess.run(
        ["timeout", "--foreground", str(timeout or 0), *command],
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        # Flags from the environment could override the optimization level.
        env={name: value for name, value in os.environ.items() if name not in ("CFLAGS", "CXXFLAGS")},
    )
    return result.returncode, result.stdout


def parse_verdicts(output: str, patterns: tuple[str, ...]) -> dict[str, str]:
    """Tests that share a name are numbered in the order of the output."""
    verdicts, counts = {}, Counter[str]()
    for pattern in patterns:
        for match in re.finditer(pattern, output, re.MULTILINE):
            name = match["name"].strip()
            counts[name] += 1
            verdicts[f"{name} #{counts[name]}"] = match["verdict"].lower()
    return verdicts


def read_saving(object_path: Path) -> Saving:
    output = subprocess.check_output([get_script_path("rlcompopt"), "savings", "--json", object_path])
    return msgspec.json.decode(output, type=Saving)


def run_suite(name: str, level: str, compiler: str, job_count: int, directory: Path) -> SuiteRun:
    project = PROJECTS[name]
    with tarfile.open(download_source(name, project.sha256)) as archive:
        archive.extractall(directory, filter="data")
    (source_directory,) = directory.iterdir()
    build_directory = directory / "build"
    cc, cxx = (
        map(tool, ("clang", "clang++"))
        if compiler == CLANG
        else map(get_script_path, ("rlcompopt-cc", "rlcompopt-c++"))
    )
    configure = [
        *("cmake", "-S", source_directory / project.source_subdirectory, "-B", build_directory, "-G", "Ninja"),
        *(f"-DCMAKE_C_COMPILER={cc}", f"-DCMAKE_CXX_COMPILER={cxx}", "-DCMAKE_POLICY_VERSION_MINIMUM=3.5"),
        # Without MinSizeRel's NDEBUG, so that assertions are checked too.
        *(f"-DCMAKE_{language}_FLAGS_MINSIZEREL=-{level}" for language in ("C", "CXX")),
        *("-DCMAKE_BUILD_TYPE=MinSizeRel", *project.cmake_options),
    ]
    start_time = time.monotonic()
    for command in (configure, ["cmake", "--build", build_directory, "--target", project.target, f"-j{job_count}"]):
        status, output = run_command(command, directory)
        if status:
            return SuiteRun(name, level, compiler, build_error=f"exit status {status}\n{output[-3000:]}")
    build_seconds = time.monotonic() - start_time
    savings = list(map(read_saving, build_directory.rglob("*.o"))) if compiler == WRAPPER else []
    status, output = run_command(list(project.test_command), build_directory, 2 * TEST_TIMEOUT_SECONDS)
    return SuiteRun(
        name, level, compiler, "", build_seconds, status, parse_verdicts(output, project.verdict_patterns), savings
    )


def count_passed(run: SuiteRun) -> int:
    return sum(verdict in PASSING_VERDICTS for verdict in run.verdicts.values())


def count_our_objects(run: SuiteRun) -> int:
    return sum(saving.bytes < saving.baseline_bytes for saving in run.savings)


def find_problems(runs: list[SuiteRun]) -> list[str]:
    """`runs` holds clang's run, and then the wrapper's if there is one."""
    if errors := [f"the build with {run.compiler} fails: {run.build_error}" for run in runs if run.build_error]:
        return errors
    expected, actual = runs[0], runs[-1]
    problems = [
        f"{name}: {actual.verdicts.get(name, 'missing')}, expected {expected.verdicts.get(name, 'missing')}"
        for name in expected.verdicts | actual.verdicts
        if actual.verdicts.get(name) != expected.verdicts.get(name)
    ]
    if actual.test_status != expected.test_status:
        problems.append(f"the suite's exit status is {actual.test_status}, expected {expected.test_status}")
    if not count_passed(expected):
        problems.append("no test passes with clang")
    if actual.compiler == WRAPPER and not count_our_objects(actual):
        problems.append("the wrapper changed no object, so clang was compared with itself")
    return problems


def format_run(run: SuiteRun) -> str:
    text = (
        f"{run.project} -{run.level} {run.compiler}: {count_passed(run)} of {len(run.verdicts)} tests pass, "
        f"exit status {run.test_status}, build {run.build_seconds:.0f} s"
    )
    if run.savings:
        size, baseline_size = (sum(column) for column in zip(*map(msgspec.structs.astuple, run.savings), strict=True))
        text += f"; {count_our_objects(run)} of {len(run.savings)} objects ours, {size} bytes against {baseline_size}"
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("journal", type=Path)
    parser.add_argument("--projects", nargs="+", choices=PROJECTS, default=list(PROJECTS))
    parser.add_argument("--levels", nargs="+", choices=("Oz", "Os"), default=["Oz", "Os"])
    parser.add_argument("--clang-only", action="store_true", help="check that the projects build and their tests pass")
    add_jobs(parser)
    arguments = parser.parse_args()

    compilers, problem_count = [CLANG] if arguments.clang_only else [CLANG, WRAPPER], 0
    header = Header(wrapper=compute_wrapper_digest(), projects=repr(PROJECTS))
    with closing(Journal(arguments.journal, header, SuiteRun)) as journal:
        # A failed build is retried, since its cause may be a missing tool or a full disk.
        runs = {(run.project, run.level, run.compiler): run for run in journal.records if not run.build_error}
        for level, name in product(arguments.levels, arguments.projects):
            keys = [(name, level, compiler) for compiler in compilers]
            for key in keys:
                if key not in runs:
                    with tempfile.TemporaryDirectory() as directory:
                        runs[key] = run_suite(*key, core_count(arguments.jobs), Path(directory))
                    journal.append(runs[key])
                print(format_run(runs[key]), flush=True)
            for problem in find_problems([runs[key] for key in keys]):
                problem_count += 1
                print(f"  FAILED: {problem}", flush=True)
    print(f"{problem_count} problems")
    return 1 if problem_count else 0


if __name__ == "__main__":
    sys.exit(guarded(main))
