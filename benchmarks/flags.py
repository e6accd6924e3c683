"""Check that no flag of clang's driver is lost when an object is generated from bitcode.

python benchmarks/flags.py [--target TRIPLE] [--match REGEX] [-j JOBS]

It takes every -f, -m and -g option that clang lists, and a few with values. For each one that changes clang's object of
a sample, it runs clang's own passes and code generation through the paths of rlcompopt-cc and of `optimize`, and
compares the bytes. The product makes the same comparison for every file, and leaves the file to clang if it fails.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from rlcompopt.cli.common import add_jobs
from rlcompopt.compilers.clang import run_tool
from rlcompopt.compilers.llvm.baseline import Baseline
from rlcompopt.compilers.llvm.definition import tool
from rlcompopt.compilers.llvm.jobs import jobs_in
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.sources import Source
from rlcompopt.driver.job_compiler import JobCompiler
from rlcompopt.driver.optimize import Optimizer
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.parallel import parallel_map

SOURCE = r"""
int external(int, char *), (*pointer)(int), common, table[4] = {1, 2, 3, 4}, zero = 0;
_Thread_local int counter; extern _Thread_local int other; const char *const names[] = {"one", "two"};
struct pair { char first; long second; }; struct pair make(int x) { return (struct pair){x, counter + other}; }
__attribute__((constructor)) static void start(void) { external(__builtin_memcmp(names[0], names[zero], 9), 0); }
double scale(double x, float y) { return x * y + x / 3 + __builtin_sqrt(x); }
int choose(int x, long long y) {
    char buffer[5000];
    for (int i = 0; i < x; i++) table[i & 3] += common / (i + 1);
    switch (x) { case 0: return pointer(1); case 1: return y / x; case 2: __builtin_trap(); case 3: return x << y;
        case 4: return external(4, buffer) + 1; case 5: __builtin_unreachable(); default: return counter++; }
}
"""
FLAGS_WITH_VALUES = (
    *("-mcmodel=large", "-mcmodel=medium", "-masm=intel", "-march=haswell", "-mtune=znver2", "-mstack-alignment=32"),
    *("-falign-functions=64", "-falign-loops=32", "-fpatchable-function-entry=4,2", "-ftls-model=initial-exec"),
    *("-fcf-protection=full", "-mfunction-return=thunk-extern", "-mharden-sls=all", "-mtls-dialect=gnu2"),
    *(
        "-ffp-contract=fast",
        "-ffp-model=strict",
        "-fvisibility=hidden",
        "-ftrap-function=stop",
        "-fbinutils-version=2.40",
    ),
    *(
        "-mstack-protector-guard=global -fstack-protector-all",
        "-ftrivial-auto-var-init=zero",
        "-fbasic-block-sections=all",
    ),
    *("-fzero-call-used-regs=used", "-mbranch-protection=standard", "-mfloat-abi=soft", "-msmall-data-limit=16"),
    *("-g -gz", "-g -gdwarf-4", "-g -fdebug-prefix-map=/=/mapped/", "-g -gdwarf-aranges", "-Wa,--noexecstack"),
    *("-Wa,--crel,--allow-experimental-crel", "-Wa,-mrelax-relocations=no", "-Wa,--defsym,defined=1", "-pthread"),
    *("-ffunction-sections -fno-unique-section-names", "-fdata-sections -fPIC -fno-plt"),
)
WRAPPER_COMPILER, OPTIMIZER = JobCompiler(), Optimizer()


def list_flags() -> list[str]:
    listing = subprocess.check_output([tool("clang"), "--autocomplete=-"], text=True)
    return sorted({*re.findall(r"^-[fmg][\w+.-]*(?=\t)", listing, re.MULTILINE), *FLAGS_WITH_VALUES})


def get_verdict(baseline: Baseline) -> str:
    try:
        baseline.check_reproducible()
    except CompilerFailure:
        return "not reproduced"
    return "reproduced"


def check_wrapper(flags: list[str], directory: Path, clang_object: bytes) -> str:
    listing = run_tool(tool("clang"), ["-###", *flags, "-c", "a.c", "-o", "a.o"], "a.c", directory=directory).stderr
    job, *other_jobs = jobs_in(listing.decode())
    if other_jobs or job.find_skip_reason():
        return "left to clang"
    bitcode = run_tool(tool("clang"), job.front_end(), "a.c", directory=directory).stdout
    program = Program("a.c", bitcode, job.target(), job.words, job.level, directory)
    return get_verdict(Baseline(WRAPPER_COMPILER, program, clang_object))


def check_optimize(flags: list[str], directory: Path) -> str:
    try:
        return get_verdict(OPTIMIZER.read(Source("a.c", Path("a.c"), directory, tuple(flags)))[1])
    except InputError:
        return "refused"


def compile_sample(flags: list[str], directory: Path) -> bytes | None:
    """The ELF or WebAssembly object, if clang writes one."""
    (directory / "a.c").write_text(SOURCE)
    command = [tool("clang"), *flags, "-c", "a.c", "-o", "a.o"]
    status = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True).returncode
    contents = (directory / "a.o").read_bytes() if not status and (directory / "a.o").exists() else b""
    return contents if contents.startswith((b"\x7fELF", b"\0asm")) else None


def check_flag(flag: str, base_flags: list[str], base_object: bytes | None) -> str:
    flags = [*base_flags, *flag.split()]
    with tempfile.TemporaryDirectory() as name:
        if (clang_object := compile_sample(flags, directory := Path(name))) is None:
            return "no object"
        if clang_object == base_object:
            return "no effect"
        wrapper_verdict = check_wrapper(flags, directory, clang_object)
        return f"rlcompopt-cc: {wrapper_verdict}; optimize: {check_optimize(flags, directory)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="x86_64-linux-gnu")
    parser.add_argument("--match", type=re.compile, default="", metavar="REGEX", help="only flags that match")
    add_jobs(parser)
    arguments = parser.parse_args()
    base_flags, flags = (
        ["-Oz", "-w", f"--target={arguments.target}"],
        list(filter(arguments.match.search, list_flags())),
    )
    with tempfile.TemporaryDirectory() as directory:
        base_object = compile_sample(base_flags, Path(directory))
    verdicts = parallel_map(lambda flag: check_flag(flag, base_flags, base_object), flags, arguments.jobs, "flags")
    groups = defaultdict(list)
    for flag, verdict in zip(flags, verdicts, strict=True):
        groups[verdict].append(flag)
    for verdict, members in sorted(groups.items()):
        print(f"{len(members):5} {verdict}" + (f": {', '.join(members)}" if "not reproduced" in verdict else ""))
    return int(any("cc: not reproduced" in verdict for verdict in groups))


if __name__ == "__main__":
    sys.exit(main())
