"""Whatever way arguments and inputs reach rlcompopt-cc, it compiles the program that clang compiles."""

import json
import os
import pty
import re
import subprocess

import pytest

from rlcompopt.compilers.objects import object_size, symbols

LIMIT_SOURCE = """#ifdef HEADER
#include HEADER
#endif
#ifndef LIMIT
#define LIMIT 1
#endif
extern void use(int);
int other(int a, int b) { use(a); use(b); use(a * b); return a + b; }
int main(void) { return LIMIT; }
"""


@pytest.mark.parametrize(
    "script",
    [
        "$CC @<(echo -Oz -DLIMIT=7 -c a.c)",
        "$CC -Oz -c a.c @<(echo -DLIMIT=7)",
        "$CC -O2 -c a.c @<(echo -DLIMIT=7)",
        "echo -DLIMIT=7 | $CC -Oz -c a.c @/dev/stdin",
        "echo @/dev/stdin > outer.rsp; echo -DLIMIT=7 | $CC -Oz -c a.c @outer.rsp",
        "mkfifo pipe; echo -DLIMIT=7 > pipe & $CC -Oz -c a.c @pipe",
        "mkfifo pipe; echo '#define LIMIT 7' > pipe & $CC -Oz -c a.c -include pipe",
        "mkfifo pipe; echo '#define LIMIT 7' > pipe & $CC -Oz -c a.c -DHEADER='\"pipe\"'",
        "$CC -Oz -c a.c -include <(echo '#define LIMIT 7')",
        "echo '#define LIMIT 7' | $CC -Oz -c a.c -DHEADER='</dev/stdin>'",
        "$CC -Oz -c a.c -DHEADER='</dev/fd/9>' 9< <(echo '#define LIMIT 7')",
    ],
)
def test_nothing_from_a_pipe_is_lost(cc, llvm, run, tmp_path, script):
    (tmp_path / "a.c").write_text(LIMIT_SOURCE)
    (tmp_path / "use.c").write_text("void use(int value) {}")
    assert run("bash", "-c", script, env=os.environ | {"CC": str(cc)}, timeout=120) == (0, b"", b"")
    assert run(llvm.tool("clang"), "a.o", "use.c")[0] == 0
    assert run("./a.out")[0] == 7


def test_flags_that_do_not_concern_the_code_do_not_change_the_object(cc, llvm, run, source, tmp_path):
    (tmp_path / "long.rsp").write_text(f"-DONE={'1' * 140_000} " + '-DMANY=\\"a\\\\b\\" ' * 5_000)
    (tmp_path / "sub").mkdir()
    run(llvm.tool("clang"), "-Oz", "-c", source, "-o", "clang.o")
    run(cc, "-Oz", "-c", source, "-o", "expected.o")
    expected = (tmp_path / "expected.o").read_bytes()
    assert object_size(expected) < object_size((tmp_path / "clang.o").read_bytes())
    for flags, output in [
        (["-v"], "a.o"),
        (["@long.rsp"], "a.o"),
        (["-working-directory", tmp_path / "sub"], "sub/a.o"),
    ]:
        assert run(cc, "-Oz", *flags, "-c", source)[0] == 0
        assert (tmp_path / output).read_bytes() == expected
        (tmp_path / output).unlink()


@pytest.mark.parametrize(
    "flags",
    [
        "-masm=intel",
        "-g -gdwarf-aranges",
        "--target=aarch64-linux-gnu -mno-outline",
        "--target=thumbv7em-none-eabi -Wa,-mimplicit-it=always",
        "--target=wasm32 -fwasm-exceptions",
    ],
)
def test_code_generator_options_that_the_driver_adds_pass_through(cc, run, source, flags):
    assert run(cc, "-Oz", *flags.split(), "-c", source, env=os.environ | {"RLCOMPOPT_STRICT": "1"}) == (0, b"", b"")


def test_the_drivers_diagnostics_and_compilation_database_are_clangs(cc, llvm, run, source, tmp_path):
    def compile_with(compiler):
        outcome = run(compiler, "-Oz", "-c", source, "-lm", "-MJ", "entry.json", "-MD", "-H", "-include", "stddef.h")
        return outcome, (tmp_path / "entry.json").read_text(), (tmp_path / "a.d").read_text()

    expected = compile_with(llvm.tool("clang"))
    assert compile_with(cc) == expected and b"'linker' input unused" in expected[0][2]


def test_diagnostics_on_a_terminal_have_clangs_colours(cc, llvm, source, tmp_path):
    def read_terminal(compiler):
        reader, writer = pty.openpty()
        command = [compiler, "-Oz", "-c", source, "-Wmissing-prototypes"]
        subprocess.run(
            command, stderr=writer, cwd=tmp_path, env={**os.environ, "TERM": "xterm", "NO_COLOR": ""}, check=True
        )
        os.close(writer)
        chunks = []
        with os.fdopen(reader, "rb", 0) as terminal, pytest.raises(OSError):
            while True:
                chunks.append(terminal.read(1 << 16))
        return b"".join(chunks)

    expected = read_terminal(llvm.tool("clang"))
    assert read_terminal(cc) == expected and b"\x1b[" in expected


def test_each_source_of_a_command_is_compiled_although_another_fails(cc, cli, run, source, tmp_path):
    (tmp_path / "start.S").write_text("#define NAME start\n.globl NAME\nNAME: .byte 1\n")
    (tmp_path / "bad.c").write_text("syntax error")
    (tmp_path / "bad.o").write_text("stale")
    (temporary_directory := tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    status, _, errors = run(cc, "-Oz", "-c", "bad.c", "start.S", "a.c", env=environment)
    assert status == 1 and b"bad.c:1:1" in errors
    assert not (tmp_path / "bad.o").exists() and not any(temporary_directory.iterdir())
    assert "start" in symbols((tmp_path / "start.o").read_bytes()).strong
    totals = json.loads(cli("savings", tmp_path / "a.o", "--json"))
    assert totals["bytes"] < totals["baseline_bytes"]


def test_stack_usage_describes_the_object_that_is_written(cc, llvm, run, source, tmp_path):
    def read_entries():
        return dict(line.split("\t")[:2] for line in (tmp_path / "a.su").read_text().splitlines())

    run(llvm.tool("clang"), "-Oz", "-fstack-usage", "-c", "a.c")
    own_object, own_entries = (tmp_path / "a.o").read_bytes(), read_entries()
    run(cc, "-Oz", "-c", "a.c", "-o", "expected.o")
    assert run(cc, "-Oz", "-fstack-usage", "-c", "a.c") == (0, b"", b"")
    assert (tmp_path / "a.o").read_bytes() == (tmp_path / "expected.o").read_bytes() != own_object
    assert {"a.c:4:first", "a.c:5:second"} <= read_entries().keys() <= {*own_entries, "a.c:3:sum"}
    # No function here has a local variable in memory, so its frame is what its prologue pushes and subtracts.
    listing = run(llvm.tool("llvm-objdump"), "-d", "--no-show-raw-insn", "a.o")[1].decode()
    for location, frame_bytes in read_entries().items():
        prologue = listing.partition(f"<{location.rpartition(':')[2]}>:")[2].partition("call")[0]
        subtracted = sum(int(size, 16) for size in re.findall(r"subq\s+\$(\w+), %rsp", prologue))
        assert int(frame_bytes) == 8 * len(re.findall(r"pushq\s+%", prologue)) + subtracted
