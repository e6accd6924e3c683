"""The manual's code blocks, run in a project made of the samples. What takes long must at least be accepted."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest

from rlcompopt.cli.config import compose
from rlcompopt.cli.main import _parser
from rlcompopt.cli.online import online_config
from rlcompopt.cli.sweep import expand
from rlcompopt.cli.train import is_online
from rlcompopt.models import encoders
from rlcompopt.paths import cache
from rlcompopt.training.config import TrainConfig

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "models/README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# Lines that are run. The others take minutes, or need a network, a cluster or the output of such a line.
QUICK = re.compile(
    r"rlcompopt (optimize (?!.*outputs/)|autotune|savings|toolchain|keys|replay|train .*experiment=smoke *(#|$))"
    r"|make .*CC=|CC=|cmake "
)
PROJECT = {
    "Makefile": "parser.o:\n",
    "configure": '#!/bin/sh\nprintf "CC = $CC\\nCFLAGS = $CFLAGS\\nfile.o:\\n" > Makefile\n',
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.16)
        project(a C)
        add_executable(a file.c)
        target_precompile_headers(a PRIVATE <stdio.h>)""",
    "build/compile_commands.json": '[{"directory": "..", "file": "kernel.c", "command": "cc -Oz -c kernel.c"}]',
    "kernel.c": "int kernel(int count) { int sum = 0; while (count) sum += 2 * count--; return sum; }",
    "main.c": 'int kernel(int), printf(const char *, ...); int main(void) { printf("%d\\n", kernel(6)); }',
}


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        """A block that starts with a path in a comment is that file."""
        return (found := re.match(r"# (\S+/\S+\.\w+)\n", self.text)) and found[1]


def blocks(page, *languages):
    found = map(Block._make, FENCE.findall((ROOT / page).read_text()))
    return [block for block in found if block.language in languages]


def prose(page):
    return FENCE.sub("", (ROOT / page).read_text())


def shell_lines(page):
    """A line that is indented, or follows a backslash, belongs to the one before."""
    return [line for block in blocks(page, "sh") for line in re.sub(r"(\\\n|\n +)", " ", block.text).splitlines()]


def is_synopsis(line):
    return " [-" in line


def shortened(code):
    return re.sub(r"(seconds[= ])\d+", r"\g<1>0.5", code)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    folders = "benchmarks|configs|data|envs|rlcompopt|scripts|tests"
    for path in re.findall(rf"[` ]((?:{folders})/[\w/.-]+\.(?:py|sh|toml|yaml|json))\b", prose(page)):
        assert (ROOT / path).exists(), path


def subcommands(parser):
    return next((each.choices for each in parser._actions if isinstance(each, argparse._SubParsersAction)), {})


@pytest.mark.parametrize("page", PAGES)
def test_synopses_and_commands_in_the_text_name_real_options(page):
    for line in [*filter(is_synopsis, shell_lines(page)), *re.findall(r"`(rlcompopt [^`]*)`", prose(page))]:
        parser, words = _parser(), line.partition(" -- ")[0].split()[1:]
        while words and subcommands(parser):
            parser = subcommands(parser)[words.pop(0)]
        assert {*re.findall(r"[ \[](--?[a-z][\w-]*)", " " + " ".join(words))} <= {*parser._option_string_actions}, line


def commands_in(lines, folder):
    """The words that a shell gives each program, with no program run."""
    for script in ROOT.glob("scripts/*"):
        (stub := folder / "scripts" / script.name).parent.mkdir(exist_ok=True)
        stub.write_text('#!/bin/bash\ncommand_not_found_handle "$0" "$@"')
        stub.chmod(0o755)
    recorder = 'command_not_found_handle() { echo "${@@Q}" >>"$LOG"; }; export -f command_not_found_handle; PATH=/none'
    (log := folder / "log").touch()
    subprocess.run(["bash", "-ec", "\n".join([recorder, *lines])], cwd=folder, env={"LOG": log}, check=True)
    return [shlex.split(line) for line in log.read_text().splitlines()]


def accept(words):
    arguments = _parser().parse_args(words[: words.index("--")] if "--" in words else words)
    if hasattr(arguments, "overrides"):
        for run in expand(arguments.overrides)[2].values() if "--multirun" in words else [arguments.overrides]:
            online_config(run) if words[0] == "generate" or is_online(run) else compose("train", TrainConfig, run)


@pytest.mark.parametrize("page", [page for page in PAGES if shell_lines(page)])
def test_the_parser_and_hydra_accept_every_command(page, tmp_path):
    for program, *rest in commands_in([line for line in shell_lines(page) if not is_synopsis(line)], tmp_path):
        if program == "rlcompopt" or "rlcompopt" in rest:  # as under torchrun
            accept(rest if program == "rlcompopt" else rest[rest.index("rlcompopt") + 1 :])
        elif program == "python":
            assert (ROOT / rest[0]).is_file()
        elif program == "scripts/offline_table.sh":
            accept(["train", *rest[1:]])
        elif program == "make" and rest[0].isalpha():
            assert f"\n{rest[0]}:" in (ROOT / "Makefile").read_text()


@pytest.fixture
def project(llvm, samples, tmp_path, monkeypatch):
    """A user's folder with every file that the manual names."""
    monkeypatch.setenv("RLCOMPOPT_CACHE", str(cache()))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("COMPILER_GYM_SITE_DATA", str(tmp_path / "site"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), os.pathsep)
    monkeypatch.chdir(tmp_path)
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    Path("configure").chmod(0o755)
    for name in ("file.c", "parser.c", "src/parser.c"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(samples["matrix"], name)
    Path("lib.bc").write_bytes(llvm.read(Path("kernel.c")).bitcode)
    return tmp_path


def run_in_shell(line):
    if "cmake" in line and not (shutil.which("cmake") and shutil.which("ninja")):
        pytest.skip("CMake and Ninja are not installed")
    return subprocess.check_output(["bash", "-ec", line], text=True)


def run_line(cli, line):
    """In this process where the shell has nothing to do, which saves loading PyTorch again."""
    program, *words = shlex.split(line := shortened(line), comments=True)
    return cli(*words) if program == "rlcompopt" and not re.search("[&~$]", line) else run_in_shell(line)


def quick_lines(page):
    return [line for line in shell_lines(page) if QUICK.match(line) and not is_synopsis(line)]


# Those two have tests of their own, below.
ORDINARY = [page for page in PAGES if page not in ("docs/builds.md", "docs/extending.md")]


@pytest.mark.parametrize("page", [page for page in ORDINARY if quick_lines(page)])
def test_quick_commands_run(page, cli, project):
    assert all(run_line(cli, line) for line in quick_lines(page))


def test_whole_builds_are_shrunk_and_tuned(cli, project):
    outputs = [run_line(cli, line) for line in quick_lines("docs/builds.md") if "ccache" not in line]
    assert "1 objects, 1 of them from a tuning file" in outputs[-1]
    assert "3 objects" in cli("savings")
    assert "1 files with code" in cli("corpus", "add", "build/compile_commands.json", "--corpus", "corpus")


def examples(page):
    return [block.text for block in blocks(page, "python") if not block.file]


@pytest.mark.parametrize("page", [page for page in ORDINARY if examples(page)])
def test_python_examples_run(page, compilergym, llvm, project):
    data_set = project / "site" / "llvm-v0" / "benchmark" / "cbench-v1"
    (data_set / "contents" / "cBench-v1").mkdir(parents=True)
    (data_set / "contents" / "cBench-v1" / "crc32.bc").write_bytes(compilergym.read(Path("kernel.c")).bitcode)
    (data_set / ".extracted").touch()
    subprocess.run([llvm.tool("clang"), "-c", "main.c"], check=True)
    names = {}
    exec("import gymnasium, rlcompopt", names)
    for code in examples(page):
        exec(shortened(code), names)
        for name in names.keys() & {"env", "envs"}:
            names.pop(name).close()


def edit(clone, page):
    """Write the page's files into a copy of the repository, and apply its diffs."""
    for block in blocks(page, "python", "yaml"):
        if block.file:
            (clone / block.file).parent.mkdir(parents=True, exist_ok=True)
            (clone / block.file).write_text(block.text)
    for block in blocks(page, "diff"):
        for name, hunk in re.findall(r"^--- (.*)\n((?:[ +].*\n|\n)+)", block.text, re.MULTILINE):
            old, new = (re.sub("(?m)^.", "", text) for text in (re.sub(r"(?m)^\+.*\n", "", hunk), hunk))
            text = (clone / name).read_text()
            assert text.count(old) == 1, name
            (clone / name).write_text(text.replace(old, new))


def test_a_new_pass_and_a_new_observation_work(project, monkeypatch):
    for folder in ("rlcompopt", "envs", "data"):
        shutil.copytree(ROOT / folder, project / folder)  # with numba's cache
    edit(project, page := "docs/extending.md")
    monkeypatch.setenv("PYTHONPATH", str(project))
    (replay,), (example,) = quick_lines(page), examples(page)
    assert run_in_shell(replay).endswith(" bytes\n")
    subprocess.run([sys.executable, "-c", example], check=True)


def test_a_new_model_trains(cli, project, monkeypatch):
    shutil.copytree(ROOT / "configs", project / "configs")
    edit(project, "docs/training.md")
    monkeypatch.setattr(encoders, "__path__", [*encoders.__path__, str(project / "rlcompopt/models/encoders")])
    monkeypatch.setattr("rlcompopt.cli.config.resource", project.joinpath)
    data = ["data.train=kernel.c", "data.validation=main.c", "optimizer.steps=3"]
    assert Path(cli("train", "experiment=smoke", "model=transformer", *data).strip()).is_file()
