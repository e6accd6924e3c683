"""Build the four test projects with clang -Oz and with rlcompopt-cc, link them with --gc-sections, and run them.

python benchmarks/builds.py [TUNING_FILE]    with a file from `objects.py --seconds`, also a build that replays it
"""

import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from objects import size

from rlcompopt.compilers import get_compiler
from rlcompopt.corpus.sources import Source, manifest
from rlcompopt.driver.cc_server import IDLE_SECONDS

HERE = Path(__file__).resolve().parent
FLAGS = ("-Oz", "-w", "-ffunction-sections", "-fdata-sections", "-fno-asynchronous-unwind-tables")
RUNS = 7
# Shell commands, in a folder with ./program and document.md.
WORKLOADS = {
    "lua": f"for i in 1 2 3 4 5; do ./program '{HERE.parent / 'tests' / 'driver' / 'workload.lua'}'; done",
    "brotli": "for q in 0 1 3 5 9 11; do ./program -cq $q document.md >b; cksum b; ./program -dc b | cksum; done",
    "cmark-gfm": "for to in html xml man latex commonmark; do ./program -e table -e autolink -t $to document.md; done",
    "box2d": "./program",
}


def document() -> str:
    """Our own manual, with its paragraphs in several orders."""
    paragraphs = "\n\n".join(page.read_text() for page in sorted((HERE.parent / "docs").glob("*.md"))).split("\n\n")
    return "\n\n".join(random.Random(0).choices(paragraphs, k=8000))


def sources_of(project: str) -> list[Source]:
    sources = [source for source in manifest().sources(project) if source.name != "luac.c"]
    driver = Source("main", HERE / "workloads" / "box2d.cpp", sources[0].directory, sources[0].flags)
    return [*sources, driver] if project == "box2d" else sources


def build(compiler: Path, sources: list[Source], folder: Path, tuning: str) -> float:
    """One file at a time. Returns the seconds it took, which include starting rlcompopt-cc's server."""
    folder.mkdir()
    started = time.perf_counter()
    for number, source in enumerate(sources):
        command = [compiler, *FLAGS, *source.flags, "-c", source.path, "-o", folder / f"{number}.o"]
        subprocess.run(command, cwd=source.directory, env=os.environ | {"RLCOMPOPT_TUNING": tuning}, check=True)
    return time.perf_counter() - started


def run(project: str, folder: Path) -> tuple[bytes, float]:
    started = time.perf_counter()
    output = subprocess.check_output(["sh", "-ec", WORKLOADS[project]], cwd=folder)
    return output, time.perf_counter() - started


def main() -> int:
    clang, ours = get_compiler().tool("clang"), Path(sysconfig.get_path("scripts"), "rlcompopt-cc")
    builds = {"clang -Oz": (clang, ""), "default": (ours, "")}
    builds |= {"replay": (ours, str(Path(sys.argv[1]).absolute()))} if sys.argv[1:] else {}
    wrong = 0
    for project in WORKLOADS:
        with tempfile.TemporaryDirectory() as scratch:
            figures, outputs = {}, {}
            for name, (compiler, tuning) in builds.items():
                folder = Path(scratch, name)
                seconds = build(compiler, sources_of(project), folder, tuning)
                objects = sorted(folder.glob("*.o"), key=lambda path: int(path.stem))
                linker = get_compiler().tool("clang++")
                subprocess.run([linker, "-Wl,--gc-sections", *objects, "-o", folder / "program"], check=True)
                (folder / "document.md").write_text(document())
                figures[name] = [size(folder / "program"), sum(map(size, objects)), seconds, float("inf")]
            for _ in range(RUNS):
                for name in builds:
                    outputs[name], seconds = run(project, Path(scratch, name))
                    figures[name][-1] = min(figures[name][-1], seconds)
        for name, own in figures.items():
            linked, total, building, running = (a / b for a, b in zip(own, figures["clang -Oz"], strict=True))
            is_right = outputs[name] == outputs["clang -Oz"] != b""
            wrong += not is_right
            print(
                f"{project:10}{name:10} linked {own[0]} ({linked - 1:+.2%}), objects {own[1]} ({total - 1:+.2%}), "
                f"build {own[2]:.1f} s ({building:.2f}x), run {own[3]:.3f} s ({running:.2f}x), "
                + ("same output" if is_right else "WRONG OUTPUT"),
                flush=True,
            )
        time.sleep(IDLE_SECONDS + 1)  # so that the next project starts its own server
    return wrong


if __name__ == "__main__":
    sys.exit(main())
