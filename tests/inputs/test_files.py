"""Files as people and other tools write them, and the limits on them."""

import json
import os
import shlex
import shutil
import subprocess
import tarfile
import tracemalloc
from contextlib import closing
from html.parser import HTMLParser
from importlib import import_module
from pathlib import Path

import pytest
from hydra.core.plugins import Plugins

import rlcompopt
from rlcompopt import InputError, ToolchainError
from rlcompopt.archives import unpack
from rlcompopt.compilers import clang
from rlcompopt.corpus.selection import select
from rlcompopt.paths import resource
from rlcompopt.search.coreset import load_coreset, read_coreset
from rlcompopt.search.labels import LabelHeader, read_labels
from rlcompopt.search.records import Label
from rlcompopt.storage import Journal

FORMATS = Path(__file__).parents[1] / "formats" / "samples"
CODE = "int f(int *a, int n) { int s = 0; while (n--) s += a[n] / 3; return s; }\n"
LATIN_1 = os.fsdecode(b"caf\xe9")
SAVED_AS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.c").write_text(CODE)


def database(*commands, file="a.c", directory="."):
    entries = [{"directory": directory, "file": file, "command": command} for command in commands]
    Path("compile_commands.json").write_text(json.dumps(entries))
    return Path("compile_commands.json")


@pytest.mark.parametrize("how", SAVED_AS)
def test_labels_that_went_through_an_editor_are_whole_and_can_grow(how):
    Path("a.jsonl").write_bytes(SAVED_AS[how]((FORMATS / "labels.jsonl").read_text()))
    coreset, labels = read_labels(FORMATS / "labels.jsonl")
    assert read_labels(Path("a.jsonl")) == (coreset, labels)
    with closing(Journal(Path("a.jsonl"), LabelHeader(coreset=coreset), Label)) as journal:
        journal.append(Label("new", "suite", error="failed"))
    assert list(read_labels(Path("a.jsonl"))[1]) == [*labels, "new"]


@pytest.mark.parametrize("save", [*SAVED_AS.values(), lambda text: text.encode("utf-16")])
def test_coresets_as_saved(llvm, save):
    Path("A.JSON").write_bytes(save((FORMATS / "coreset.json").read_text()))
    assert load_coreset("A.JSON", llvm) == load_coreset(FORMATS / "coreset.json", llvm)
    Path("A.TXT").write_bytes(save("(111, 53)\n[10],\n53 10\n"))
    assert list(map(len, read_coreset(Path("A.TXT")).sequences)) == [2, 1, 2]


@pytest.mark.parametrize("line", ["[(111, 53), (10,)]", "(1, 2) (3)", "9" * 5000, "1.5"])
def test_a_line_of_the_papers_coreset_is_one_sequence(line):
    Path("a.txt").write_text(line)
    with pytest.raises(InputError, match="line 1: expected one sequence"):
        read_coreset(Path("a.txt"))


def test_the_papers_labels_have_a_count_for_each_sequence():
    sample = {"benchmark": "b", "ir_original": 9, "ir_compiler": 5, "all_ir_searches": [4, 8]}
    Path("a.json").write_text(json.dumps({"action_sequences": {"actionseqs": [{"actions": [1]}]}, "samples": [sample]}))
    with pytest.raises(InputError, match="2 counts for 1 sequences"):
        read_labels(Path("a.json"))


def test_a_merge_conflict_is_found_by_its_line():
    Path("a.json").write_text(
        (FORMATS / "coreset.json").read_text().replace(' "objective"', '<<<<<<< ours\n "objective"')
    )
    with pytest.raises(InputError, match="in line 6"):
        read_coreset(Path("a.json"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"# @package _global_\ndata:\n\ttrain: samples", 'mine.yaml", line 3'),
        (b"# @package _global_\n# caf\xe9", "UTF-8"),
        (b"---\n# @package _global_\nseed: 1", "first line must be"),
    ],
)
def test_a_faulty_experiment_is_explained(cli, monkeypatch, text, message):
    configs = shutil.copytree(resource("configs"), Path("configs").absolute())
    monkeypatch.setattr("rlcompopt.cli.config.resource", lambda _: configs)
    (configs / "experiment" / "mine.yaml").write_bytes(text)
    assert message in cli("train", "experiment=mine", fails=True)


def test_slurms_own_syntax_reaches_the_launcher(cli, monkeypatch):
    given, seen = {"partition": "a,b", "exclude": "node[1-4]", "constraint": "x&y", "timeout_min": 5}, {}

    def launch(launcher, *_, **__):
        seen.update(launcher.params)
        raise KeyboardInterrupt

    options = [f"--slurm={key}={value}" for key, value in given.items()]
    Plugins.instance()  # it loads the launcher's module anew
    plugin = import_module("hydra_plugins.hydra_submitit_launcher.submitit_launcher")
    monkeypatch.setattr(plugin.BaseSubmititLauncher, "launch", launch)
    assert "scancel" in cli("label", "--array", 2, *options, fails=True)
    assert given.items() <= seen.items()


def test_a_database_that_gcc_builds(llvm, capfd):
    Path("a.c").write_text("int NAME(int unused) { return 1; }")
    Path("flags.rsp").write_text("-DNAME=named\r\n-fno-tree-loop-distribute-patterns")
    command = "env LC_ALL=C gcc @flags.rsp -O2 -flto=auto -fstack-usage -fconserve-stack -mindirect-branch=keep -Wall"
    command += " -Wno-maybe-uninitialized -Werror=strict-prototypes -Wp,-MMD,a.d -fno-common -c a.c -o a.o"
    subprocess.run(shlex.split(command), check=True)
    (item,) = select(llvm, database(command))
    assert "leaving out -fconserve-stack -flto=auto -fno-tree-loop-distribute-patterns" in capfd.readouterr().err
    Path("flags.rsp").unlink()
    assert item.source.flags == ("-DNAME=named", "-O2", "-Wall", "-Wno-maybe-uninitialized", "-fno-common")
    assert llvm.functions(item.load())[0].name == "named"


@pytest.mark.parametrize(
    ("command", "triple", "symbol"),
    [
        ("/opt/arm/bin/arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -c a.c", "thumbv7em-unknown-none-eabi", "f"),
        ("ccache aarch64-linux-gnu-gcc-12 -c a.c", "aarch64-unknown-linux-gnu", "f"),
        ("g++ -c a.c", None, "_Z1fPii"),
        ("clang -o a.o -c -- a.c", None, "f"),
        ("cc a.c other.c start.o -lm -o program", None, "f"),
    ],
)
def test_a_command_means_what_its_compiler_took_it_for(llvm, command, triple, symbol):
    program = select(llvm, database(command))[0].load()
    assert program.target.triple == (triple or llvm.read(Path("a.c")).target.triple)
    assert llvm.functions(program)[0].name == symbol


def test_an_entry_whose_build_folder_is_gone_fails_alone(llvm, tmp_path):
    (item,) = select(llvm, database("cc -c a.c", file=str(tmp_path / "a.c"), directory="build"))
    with pytest.raises(InputError, match="no such folder"):
        item.load()
    (item,) = select(llvm, database("cc @gone.rsp -c a.c"))
    with pytest.raises(InputError, match=r"gone\.rsp: no such file"):
        item.load()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((flag, "changes what clang writes") for flag in ("-Wp,-MD,a.d", "-MJ a.json", "-ftime-trace", "--assemble")),
        ("--version", "does not make one object"),
        ("--config ./sanitize.cfg", "clang's own pipeline"),
        ("-D'", "cannot split"),
    ],
)
def test_flags_that_cannot_be_honoured_are_named(flags, message):
    Path("sanitize.cfg").write_text("-fsanitize=address")
    with pytest.raises(InputError, match=message):
        rlcompopt.optimize("a.c", flags=flags)
    assert sorted(path.name for path in Path().iterdir()) == ["a.c", "sanitize.cfg"]


@pytest.mark.parametrize(("name", "text", "size"), [("a.c", "int t[] = {1, 2};", 8), ("a.cc", "// none", 0)])
def test_a_file_with_no_functions(size_of, name, text, size):
    Path(name).write_text(text)
    assert rlcompopt.optimize(name).bytes == size_of("a.o") == size


def test_ir_from_o0_is_explained(llvm, size_of):
    for level, notes in (("-O0", 1), ("-Oz", 0)):
        subprocess.run([llvm.tool("clang"), level, "-S", "-emit-llvm", "a.c"], check=True)
        result = rlcompopt.optimize("a.ll", budget=1)
        assert (result.bytes, ["optnone" in note for note in result.notes]) == (size_of("a.o"), [True] * notes)
    Path("a.ll").write_text(Path("a.ll").read_text(), encoding="utf-8-sig")
    with pytest.raises(InputError, match="byte order mark"):
        rlcompopt.optimize("a.ll")


def test_odd_names_are_compiled_and_printed_as_text(cli):
    names = [f"{LATIN_1}.c", "two\nlines\x1b[2J.c", "~nobody-at-all.c", "$(x) 'y' %s.c"]
    for name in names:
        Path(name).write_text(CODE)
    printed = cli("optimize", *names, "--budget", 1, "-j", 1)
    assert "caf\\xe9.o: " in printed and "two\\nlines\\x1b[2J.o: " in printed
    assert all(Path(name).with_suffix(".o").exists() for name in names)
    assert json.loads(cli("optimize", names[0], "--budget", 1, "--json"))["file"] == "caf\\xe9.c"
    assert cli("replay", names[2]).endswith("bytes\n")
    Path(f"{LATIN_1} broken.c").write_text("int f( {")
    assert "5 files with code in the train split; 1 failed" in cli("corpus", "add", ".", "--corpus", ".corpus")
    Path("@a.c").write_text(CODE)
    assert "response file a.c" in cli("optimize", "@a.c", fails=True)


@pytest.mark.filterwarnings("error::UserWarning")
def test_names_stay_text_in_the_report(cli):
    names = ["<script>alert(1)<", "$\\frac$ & <img src=x onerror=y>", LATIN_1, "数"]
    for name in names:
        Path("code", name).mkdir(parents=True)
        Path("code", name, f"{name}.c").write_text(CODE)
    Path("code", names[0], "broken.c").write_text("#error <script>alert(2)</script>")
    cli("evaluate", "--policy", FORMATS / "coreset.json", "--programs", "code", "--no-searches", "-o", "out")
    tags, texts, page = set(), [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.add(tag), texts.append
    page.feed(Path("out/report.html").read_text())
    assert not tags & {"script", "img"}
    # Once in a plot, and once in its table.
    assert [texts.count(name) for name in (*names[:2], "caf\\xe9", "数")] == [2] * 4


@pytest.mark.parametrize(
    ("name", "size", "words"),
    [
        ("big.c", 257 << 20, ["optimize"]),
        ("big.bc", 257 << 20, ["replay"]),
        ("big.json", 1025 << 20, ["corpus", "add"]),
        ("big.txt", 17 << 20, ["label", "--coreset"]),
        ("big.jsonl", 4 << 30, ["label", "--programs", "a.c", "-o"]),
    ],
)
def test_a_file_over_its_limit_is_refused_without_being_read(cli, name, size, words):
    with Path(name).open("wb") as file:
        file.truncate(size)
    tracemalloc.start()
    message = cli(*words, name, fails=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "than the limit of" in message
    assert peak < min(size, 200 << 20)


def test_clang_has_a_memory_limit(llvm, monkeypatch):
    source = b"char table[1 << 28] = {[(1 << 28) - 1] = 1};"
    monkeypatch.setattr(clang, "MEMORY_LIMIT_BYTES", 256 << 20)
    with pytest.raises(InputError, match="out of memory; its limit is 256 MiB"):
        clang.run_tool(llvm.tool("clang"), ["-x", "c", "-c", "-"], "a table", source)


def test_an_archive_over_its_limit_is_refused_in_constant_memory():
    directory, oversized = tarfile.TarInfo("directory"), tarfile.TarInfo("oversized")
    directory.type, oversized.size = tarfile.DIRTYPE, 65 << 30

    def measure_peak_bytes(member_count):
        Path("a.tar").write_bytes(directory.tobuf() * member_count + oversized.tobuf())
        tracemalloc.start()
        with pytest.raises(ToolchainError, match="holds over"):
            unpack(Path("a.tar"), Path("out"))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    # The constant part depends on io.DEFAULT_BUFFER_SIZE, which Python 3.14 raised from 8 to 128 KiB: tarfile.open
    # allocates such buffers while it probes for compression. A retained member would take about 400 bytes.
    constant_bytes = measure_peak_bytes(1)
    assert measure_peak_bytes(4000) < constant_bytes + 100_000
    assert not Path("out").exists()
