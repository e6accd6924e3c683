"""Programs that work when clang builds them, through the default optimizer and through tuning files."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rlcompopt
from rlcompopt.compilers.llvm.compiler import LlvmSession
from rlcompopt.compilers.llvm.output import write
from rlcompopt.compilers.llvm.stages import parse_pipeline
from rlcompopt.compilers.objects import function_sizes, symbols

LEXER = """
int get(void *); void put(int); int fail(const char *, int);
int next_token(void *file, int line) {
  int c = get(file);
  switch (c) {
  case ' ': case '\\t': return next_token(file, line);
  case '\\n': put(line); return next_token(file, line + 1);
  case -1: return fail("eof", line);
  default: return c;
  }
}"""
LEXER_MAIN = """
int get(long *count) { return (*count)-- > 0 ? ' ' : 'x'; } void put(int line) {} int fail() { return -1; }
int next_token(void *, int); int main(void) { long count = 1000000; return next_token(&count, 1); }"""
WALKER = """
struct node { struct node *child; int kind; }; int format(char *, int), print(char *), visit(struct node *);
static int report(struct node *p) { char text[4096]; format(text, p->kind); return print(text); }
int visit_expression(struct node *p) {
  if (p->kind == 1) return report(p) + 1;
  if (p->kind == 2) return report(p->child) + 2;
  return visit(p->child) + 1;
}"""
WALKER_MAIN = """
struct node { struct node *child; int kind; } nodes[2500]; int format() { return 0; } int print() { return 0; }
int visit_expression(struct node *); int visit(struct node *p) { return p ? visit_expression(p) : 0; }
int main(void) { for (int i = 0; i < 2499; i++) nodes[i].child = &nodes[i + 1]; return visit(nodes) / 100; }"""
TRAPPING_COPY = """
void *memcpy(void *, const void *, unsigned long), *malloc(unsigned long);
static inline __attribute__((always_inline)) void copy(void *to, const void *from, unsigned long size) {
  if (size > __builtin_dynamic_object_size(to, 0)) __builtin_trap();
  memcpy(to, from, size);
}
struct buffer { char *data; unsigned long size; };
void set(struct buffer *b, const char *text, unsigned long size) {
  b->data = malloc(16); b->size = size; copy(b->data, text, size);
}"""
TRAPPING_COPY_MAIN = 'void set(); int main(void) { long buffer[2]; set(buffer, "0123456789abcdefghijklm", 24L); }'
C99_INLINE = """
inline int link(int *p) { if (p && *p) return 1; return 0; }
int put(int); int show(int *a, int *b) { return put(link(a)) + put(link(b)) + put(link(a + 1)); }"""
C99_INLINE_MAIN = "int show(); int put(int x) { return x; } int main(void) { int a[2] = {256}; return show(a, 0L); }"
MASKED_LOAD = """
#include <immintrin.h>
unsigned long write_count, lane_count; int *last_row;
static __m512i take(int *row, __m512i fresh, __mmask16 lanes) {
    __m512i old = _mm512_maskz_loadu_epi32(lanes, row);
    _mm512_mask_storeu_epi32(row, lanes, fresh);
    write_count++; last_row = row; lane_count += __builtin_popcount(lanes);
    return old;
}
__m512i exchange(int *row, __m512i v, __mmask16 m) { return _mm512_mask_blend_epi32(m, v, take(row, v, m)); }
__m512i exchange_add(int *row, __m512i v, __mmask16 m) { return _mm512_add_epi32(v, take(row, v, m)); }"""
BANNER = """
#include <stdlib.h>
#include <string.h>
int put(const char *); struct application { char *name; long count; };
void initialize(struct application *a, int count) { a->name = malloc(32); a->count = count; strcpy(a->name, "%s"); }
int put_suffixes(char *text) { return put(text) + put(text + 1) + put(text + 3); }"""
BANNER_MAIN = "int put() { return 0; } void initialize(); int main(void) { long a[2]; initialize(a, 1); }"


@pytest.fixture(autouse=True)
def enter_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compile_with_wrapper(source, *flags):
    Path("a.c").write_text(source)
    wrapper = Path(sys.executable).with_name("rlcompopt-cc")
    subprocess.run([wrapper, "-w", *flags, "-c", "a.c"], check=True)


@pytest.mark.parametrize(
    ("source", "main_source", "level", "expected_status"),
    [
        (LEXER, LEXER_MAIN, "-Oz", ord("x")),
        (LEXER, LEXER_MAIN, "-Os", ord("x")),
        (WALKER, WALKER_MAIN, "-Oz", 25),
        (TRAPPING_COPY, TRAPPING_COPY_MAIN, "-Oz", -signal.SIGILL),
        (TRAPPING_COPY, TRAPPING_COPY_MAIN, "-Os", -signal.SIGILL),
        (C99_INLINE, C99_INLINE_MAIN, "-Oz", 1),
    ],
    ids=["tail-recursion-Oz", "tail-recursion-Os", "stack-growth", "object-size-Oz", "object-size-Os", "c99-inline"],
)
def test_the_program_exits_as_under_clang(run_objects, source, main_source, level, expected_status):
    compile_with_wrapper(source, level)
    assert run_objects(main_source, "a.o")[0] == expected_status


def disassemble(llvm, *arguments):
    return subprocess.check_output([llvm.tool("llvm-objdump"), "-dr", *arguments, "a.o"], text=True)


def test_a_loop_stays_vectorized_at_os(llvm):
    compile_with_wrapper(
        "void f(char *restrict a, char *restrict b) { for (int i = 0; i < 4096; i++) a[i] ^= b[i]; }", "-Os"
    )
    assert re.search(r"xor\w*\t%xmm", disassemble(llvm))


def test_a_masked_load_stays_before_the_store(llvm):
    compile_with_wrapper(MASKED_LOAD, "-Oz", "-mavx512f")
    accesses = re.findall(r"vmovdqu32\t(\(%rdi\)|%zmm\d+, \(%rdi\))", disassemble(llvm))
    assert accesses and all(load == "(%rdi)" for load in accesses[::2]) and "(%rdi)" not in accesses[1::2]


def test_a_result_is_not_derived_from_a_preemptible_function(llvm, run_objects):
    source = """
        extern volatile int port; static int get_default(void) { return port * 0 + 2; }
        __attribute__((noinline)) int get_level(void) { port = 1; return get_default(); }
        static int add(int a, int b) { return a + b; }
        __attribute__((noinline)) int get_limit(void) { port = 2; return add(1, 1); }
        int run(void) { return get_level() * 10 + get_limit(); }
    """
    main_source = "int port, run(); int get_limit() { return 7; } int main(void) { return run(); }"
    Path("a.c").write_text(source)
    program = llvm.read(Path("a.c"), ["-fPIC"])
    plan = parse_pipeline(llvm, "prepare,inline-clean,ipsccp;*=instcombine")
    Path("a.o").write_bytes(write(llvm, program, plan, None).object)
    subprocess.run([llvm.tool("clang"), "-shared", "a.o", "-o", "a.so"], check=True)
    assert run_objects(main_source, "./a.so")[0] == 27


def test_a_template_of_the_source_file_stays_defined(llvm):
    Path("a.cpp").write_text("""
        template <class T> T clamp_sum(T a, T b, T high) { T s = a + b; return s > high ? high : s; }
        template <class T> T report(T x) { extern void use(T, T); use(x, 1); use(x, 2); use(x, 3); return x; }
        int f(int x) { return report(clamp_sum(x, 1, 9)); }
    """)
    subprocess.run([llvm.tool("clang"), "-Oz", "-c", "a.cpp", "-o", "expected.o"], check=True)
    assert b"_Z6reportIiE" in Path("expected.o").read_bytes()
    rlcompopt.optimize("a.cpp")
    assert b"_Z6reportIiE" in Path("a.o").read_bytes()


def test_an_exported_function_does_not_call_its_twin(llvm):
    body = "(int user, int owner) { return user == 0 || user == owner; }"
    compile_with_wrapper(f"int may_read{body} int may_write{body}", "-Oz", "-fPIC")
    assert "R_X86_64" not in disassemble(llvm)


@pytest.mark.parametrize(
    ("target", "attribute", "body"),
    [
        ("armv7a-none-eabi", "interrupt", "for (int i = 0; i < 4; i++) if (port[0] >> i & 1) port[port[1]++] = i;"),
        ("riscv32-unknown-elf", "interrupt", "for (int i = 0; i < 4; i++) if (port[0] >> i & 1) port[port[1]++] = i;"),
        ("thumbv6m-none-eabi", "naked", '__asm("movs r0,#4\\n mov r1,lr\\n tst r0,r1\\n mrs r0,psp\\n bx r1");'),
    ],
)
def test_a_handler_does_not_call_its_twin(llvm, target, attribute, body):
    handlers = "".join(f"__attribute__(({attribute})) void handler{index}(void) {{ {body} }}" for index in range(2))
    compile_with_wrapper(f"extern volatile unsigned port[64]; {handlers}", "-Oz", f"--target={target}")
    assert not re.search(r"R_\w+\thandler", disassemble(llvm))


@pytest.mark.parametrize("flags", [[], ["-Iinclude"]])
def test_assembly_that_includes_a_file_is_still_optimized(cli, samples, flags):
    Path("include").mkdir()
    Path("include" if flags else "", "blob.bin").write_text("the blob")
    assembly = r'__asm__(".pushsection .rodata\nblob: .incbin \"blob.bin\"\n.popsection");'
    compile_with_wrapper(samples["matrix"].read_text() + assembly, "-Oz", *flags)
    totals = json.loads(cli("savings", "a.o", "--json"))
    assert totals["bytes"] < totals["baseline_bytes"] and b"the blob" in Path("a.o").read_bytes()


def test_a_replay_after_an_edited_string_keeps_the_fortify_check(run_objects):
    flags = ["-Oz", "-D_FORTIFY_SOURCE=2"]
    Path("a.c").write_text(BANNER % "version 1.2")
    rlcompopt.autotune("a.c", seconds=0.5, flags=flags)
    compile_with_wrapper(BANNER % "version 1.2 (release candidate 1, build 7)", *flags)
    assert run_objects(BANNER_MAIN, "a.o")[0] == -signal.SIGABRT


def test_a_stored_plan_that_fails_a_check_is_not_replayed(run_objects):
    Path("a.c").write_text(LEXER)
    rlcompopt.autotune("a.c", seconds=0.01)
    assert rlcompopt.optimize("a.c").replayed
    tuning = json.loads(Path("rlcompopt-tuning.json").read_text())
    (entry,) = tuning["programs"].values()
    entry.update(pipeline="prepare;*=simplifycfg", own_measure=True)
    Path("rlcompopt-tuning.json").write_text(json.dumps(tuning))
    assert not rlcompopt.optimize("a.c").replayed
    assert run_objects(LEXER_MAIN, "a.o")[0] == ord("x")


def test_each_set_of_flags_keeps_its_own_plan(samples):
    Path("a.c").write_text(samples["matrix"].read_text())
    flag_sets = [[], ["-fomit-frame-pointer"], ["-fstack-protector-all"]]
    for flags in [*flag_sets, []]:
        rlcompopt.autotune("a.c", seconds=0.01, flags=flags)
    entries = json.loads(Path("rlcompopt-tuning.json").read_text())["programs"].values()
    results = [rlcompopt.optimize("a.c", flags=flags) for flags in flag_sets]
    assert all(result.replayed for result in results)
    assert sorted(entry["bytes"] for entry in entries) == sorted(result.bytes for result in results)


def test_a_killed_worker_is_an_error_and_leaves_no_output(samples, monkeypatch):
    apply, calls = LlvmSession._apply, iter(range(1000))

    def apply_after_kill(session, *arguments):
        if next(calls) == 4:
            os.kill(session.worker.pid, signal.SIGKILL)
        return apply(session, *arguments)

    monkeypatch.setattr(LlvmSession, "_apply", apply_after_kill)
    with pytest.raises(rlcompopt.ToolchainError, match="killed"):
        rlcompopt.optimize(samples["matrix"], "a.o")
    assert not Path("a.o").exists()


def test_symbols_and_sizes_are_read_beyond_65280_sections(llvm):
    padding = "".join(f'.section .rodata.{index},"a"\n' for index in range(66_000))
    function = """
        .section .text.f,"axG",@progbits,rlcompopt.0,comdat\n.globl f\nf: movsd constant(%rip), %xmm0
        .section .rodata.cst8,"aM",@progbits,8\nconstant: .quad 1\n.globl absolute\nabsolute = 5
    """
    command = [llvm.tool("clang"), "-x", "assembler", "-c", "-", "-o", "-"]
    contents = subprocess.check_output(command, input=(padding + function).encode())
    assert symbols(contents).strong == {"f", "absolute"}
    assert function_sizes(contents, 1) == [8 + 8]
