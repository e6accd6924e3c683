"""Each check rejects a plan that has its fault, and accepts one that does not."""

import subprocess

import pytest
from flags import check_flag

import rlcompopt
from rlcompopt import CompilerFailure
from rlcompopt.compilers.disassembly import INDIRECT, parse_frame_sizes, read_machine_code
from rlcompopt.compilers.llvm.output import first_sound, write
from rlcompopt.compilers.llvm.plan import Plan
from rlcompopt.compilers.llvm.stages import Staged, _get_clang_pipeline, parse_pipeline
from rlcompopt.compilers.objects import are_equivalent

TARGETS = [
    "--target=x86_64-linux-gnu",
    "--target=i386-linux-gnu -fno-pic -mregparm=3",
    "--target=aarch64-linux-gnu",
    "--target=thumbv7em-none-eabi",
    "--target=armv7a-none-eabi",
    "--target=riscv32-unknown-elf",
    "--target=riscv64-linux-gnu -mno-relax",
    "--target=wasm32 -mtail-call",
]
CALLS = """
int external(int), (*pointer)(int);
static __attribute__((noinline)) int recursive(int x) { return x ? external(recursive(x - 1)) + 1 : pointer(3) + 1; }
int first(int x) { return recursive(x + 1); }
int second(int x) { return external(recursive(x)); }
int third(int x) { return pointer(x + 2); }
int fourth(int) __attribute__((alias("second")));
"""
LARGE_HELPER = """
int format(char *, int), visit(int);
static int report(int x) { char text[512]; format(text, x); return format(text, x + 1) + format(text, 0); }
int walk(int x) { if (x == 1) return report(x) + 1; if (x == 2) return report(x + 5) + 2; return visit(x) + 1; }
"""


@pytest.mark.parametrize("sections", ["-fno-function-sections", "-ffunction-sections"])
@pytest.mark.parametrize("target", TARGETS)
def test_disassembly_finds_calls_and_tail_calls(llvm, tmp_path, target, sections):
    (tmp_path / "a.c").write_text(CALLS)
    command = [llvm.tool("clang"), "-Os", *target.split(), sections, "-fstack-usage", "-c", "a.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    frame_sizes = parse_frame_sizes((tmp_path / "a.su").read_text())
    functions = read_machine_code(llvm.tool("llvm-objdump"), (tmp_path / "a.o").read_bytes(), frame_sizes).functions
    assert {name: (function.calls, function.tail_calls) for name, function in functions.items()} == {
        "recursive": ({"recursive": 1, "external": 1, INDIRECT: 1}, {}),
        "first": ({}, {"recursive": 1}),
        "second": ({"recursive": 1}, {"external": 1}),
        "third": ({}, {INDIRECT: 1}),
    }


@pytest.mark.parametrize("target", TARGETS)
def test_a_lost_tail_call_is_rejected_on_every_target(check_plan, target):
    with pytest.raises(CompilerFailure, match="first loses a tail call of recursive"):
        check_plan(CALLS, "prepare;*=", *target.split())
    assert check_plan(CALLS, "prepare;*=simplifycfg,tailcallelim", *target.split())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int f(int x, int (**next)(int)) { return next[x](x); }", "call through a pointer"),
        (
            "int g(void); static int step(int (*next)(int), int x) { return next(x + 1) + x; }"
            "int f(int x) { return g() ? step(f, x) : x; }",
            "call through a pointer",
        ),
        ("int g(void); int f(int x) { return g() ? f(x + 1) : x; }", "recursive call of f"),
        ("int g(void); int f(int x) { return g() ? x * f(x - 1) : 1; }", "recursive call of f"),
        (
            "int g(void); static int h(int x) { return g() ? h(x + 1) : x; } int f(void) { return h(0) + 1; }",
            "recursive call of h",
        ),
        (
            "int g(void), f(int); static int h(int x) { return f(x + 1); } int f(int x) { return g() ? h(x) : x; }",
            "recursive call of f",
        ),
    ],
)
def test_recursion_that_clang_eliminates_must_not_use_the_stack(check_plan, source, message):
    with pytest.raises(CompilerFailure, match=message):
        check_plan(source, "prepare;*=simplifycfg")


@pytest.mark.parametrize("target", TARGETS)
def test_inlining_a_large_frame_is_rejected_on_every_target(check_plan, target):
    with pytest.raises(CompilerFailure, match=r"walk uses \d+ bytes of stack"):
        check_plan(LARGE_HELPER, "prepare,inline-clean,globaldce;+report;*=tailcallelim", *target.split())
    assert check_plan(LARGE_HELPER, "prepare,inline-clean,globaldce;-report;*=tailcallelim", *target.split())


def test_the_frames_of_functions_that_clang_inlines_count_toward_the_bound(check_plan):
    chain = "".join(f"static int f{index + 1}(int x) {{ return f{index}(x) + 1; }}" for index in range(6))
    source = f"int f0(int); {chain} int top(int x) {{ return f6(x) + 1; }}"
    with pytest.raises(CompilerFailure, match="top uses 112 bytes of stack, and 16 in clang's object"):
        check_plan(source, "prepare;*=")
    assert check_plan(source, "prepare,inline-clean,globaldce;-f6;*=")


def test_workers_report_the_frame_sizes_that_clang_does(llvm, load_program):
    program, _ = load_program(LARGE_HELPER)
    staged = Staged(llvm, program, Plan(("prepare",)))
    with llvm.loaded(staged.program) as session:
        expected = parse_frame_sizes(session.generate_with_stack_usage()[1])
        assert session.worker.call("emit_with_frame_sizes", [])[1] == expected
    assert expected["report"] >= 512 > expected["walk"]


@pytest.mark.parametrize(
    ("source", "symbol"),
    [
        ("void nowhere(void); static int on(void) { return 0; } void g(void) { if (on()) nowhere(); }", "nowhere"),
        ("int rand(void); static int on(void) { return 0; } int g(void) { return on() ? rand() : 1; }", "rand"),
        ("static long long half(long long x, int y) { return x / y; } int g(int x) { return half(x, 2); }", "__divdi3"),
    ],
)
def test_no_library_is_assumed_to_define_a_new_symbol(llvm, load_program, check_plan, source, symbol):
    flags = ("--target=i386-linux-gnu", "-fno-pic")
    with pytest.raises(CompilerFailure, match=f"needs the symbol {symbol}"):
        check_plan(source, "prepare;*=", *flags)
    program, baseline = load_program(source, *flags)
    assert symbol.encode() not in first_sound(llvm, program, [("prepare",)], baseline).object


@pytest.mark.parametrize(("callee", "decision"), [("large", "+"), ("small", "-")])
def test_calls_of_preemptible_functions_are_those_of_clang(check_plan, callee, decision):
    source = """
        extern volatile int port; int small(int x) { return x + 1; }
        void large(int x) { port = x; port = x * 3; port = x + 9; port = x ^ 77; port = x / 5; port = 1; }
        int f(int x) { large(x); return small(x) * 3; }
    """
    plan = f"prepare,inline-clean;{decision}{callee};*=tailcallelim"
    with pytest.raises(CompilerFailure, match=f"preemptible function {callee}"):
        check_plan(source, plan, "-fPIC")
    assert check_plan(source, plan, "-fPIC", "-fvisibility=hidden")


def test_a_multiply_add_must_be_folded_where_clang_folds_it(check_plan):
    source = """
        static double g(double a, double b) { return a * b - 1; } double f(void) { return g(0.1, 10) * 4; }
        double unrelated(double x) { return x * 0.1; }
    """
    with pytest.raises(CompilerFailure, match="floating-point constants"):
        check_plan(source, "prepare;*=")
    assert check_plan(source, "prepare,inline-clean,globaldce;*=instcombine")


@pytest.mark.parametrize(
    ("source", "level"),
    [
        ("void f(char *restrict a, char *restrict b) { for (int i = 0; i < 4096; i++) a[i] ^= b[i]; }", "-Os"),
        ("static void g(char *p, long n) { while (n--) *p++ = 0; } void f(char *p) { g(p, 99999); }", "-Os"),
        ("long f(long n) { long sum = 0; for (long i = 0; i < n; i++) sum += 3; return sum; }", "-Oz"),
        (
            "int f(const char *s) { int n = 0; for (int i = 0; i < __builtin_strlen(s); i++) n ^= s[i]; return n; }",
            "-Oz",
        ),
    ],
)
def test_a_file_with_an_accelerated_loop_keeps_clangs_pipeline(llvm, load_program, check_plan, source, level):
    def disassemble(contents):
        return subprocess.check_output([llvm.tool("llvm-objdump"), "-dr", "-"], input=contents)

    with pytest.raises(CompilerFailure, match="needs clang's own passes for its loops"):
        check_plan(source, "prepare;*=instcombine", level=level)
    program, baseline = load_program(source, level=level)
    assert check_plan(source, "oz;*=", level=level) == baseline.object
    pinned = write(llvm, program, parse_pipeline(llvm, "prepare;!f;*=instcombine,frame-pointer"), None)
    assert disassemble(pinned.object) == disassemble(baseline.object)


def test_names_with_colons_or_non_ascii_characters_are_checked(llvm, load_program, check_plan):
    source = """
        int g(int); static int \u00e9(int x) { return g(x); }
        int f(int) __asm__("a:b"); int f(int x) { return \u00e9(x); }
    """
    assert llvm.get_clang_decisions(load_program(source)[0]).inlined == {"a:b": {"\u00e9"}}
    with pytest.raises(CompilerFailure, match="a:b loses a tail call of g"):
        check_plan(source, "prepare;*=")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("merged.18", "merged.1", True),
        ("merged.18", "other.18", False),
        ("shared.1", "shared.2", False),
        (".long 5", ".long 6", False),
        (".p2align 2", ".p2align 3", False),
        (".text.f", ".text.g", False),
        (".hidden", ".protected", False),
    ],
)
def test_only_the_suffix_of_a_local_symbol_may_differ_from_clangs_object(llvm, old, new, expected):
    source = '.section .text.f,"ax"\n.p2align 2\n.globl shared.1\n.hidden shared.1\nshared.1: merged.18: .long 5'
    command = [llvm.tool("clang"), "-x", "assembler", "-c", "-", "-o", "-"]
    objects = (subprocess.check_output(command, input=text.encode()) for text in (source, source.replace(old, new)))
    assert are_equivalent(*objects) == expected


def test_an_object_that_bitcode_does_not_reproduce_is_left_to_clang(samples, tmp_path):
    result = rlcompopt.optimize(samples["matrix"], tmp_path / "a.o", flags=["-frecord-command-line"])
    assert result.pipeline == "oz" and "cannot be reproduced" in result.notes[0]


@pytest.mark.parametrize(
    "flag", ["-fdata-sections", "-mcmodel=large", "-fstack-size-section", "-femulated-tls", "-fno-use-init-array", "-g"]
)
def test_a_flag_of_the_code_generator_is_kept(flag):
    assert check_flag(flag, ["-Oz", "-w"], None) == "rlcompopt-cc: reproduced; optimize: reproduced"


@pytest.mark.parametrize("level", ["-Oz", "-Os"])
def test_pinned_functions_get_the_loop_passes_of_their_level(llvm, level):
    command = [llvm.tool("clang"), level, "-mllvm", "-print-pipeline-passes", "-c", "-x", "c", "-", "-o", "/dev/null"]
    expected, actual = subprocess.check_output(command, input="", text=True), _get_clang_pipeline(llvm, level)
    for parameter in ("<header-duplication", "<no-header-duplication", ";vectorize-forced", ";no-vectorize-forced"):
        assert actual.count(parameter) == expected.count(parameter)


@pytest.mark.parametrize(
    ("source", "flags", "description"),
    [
        ("long f(char *p) { return __builtin_dynamic_object_size(p + 1, 0); }", "", "object sizes"),
        ("int f(int x) { return __builtin_constant_p(x); }", "", "__builtin_constant_p"),
        ("void *f(void) { return __builtin_return_address(0); }", "", "return or frame address"),
        ("#include <setjmp.h>\nint f(jmp_buf b) { return setjmp(b) ? 1 : 2; }", "", "setjmp"),
        ("inline int g(int x) { return x + 1; } int f(int x) { return g(x); }", "", "C99 inline"),
        ('__attribute__((section(".ramfunc"))) void f(void) {}', "", "named sections"),
        ("__attribute__((interrupt)) void f(void) {}", "--target=riscv32-unknown-elf", "interrupt handlers"),
        ('__attribute__((naked)) void f(void) { __asm("bx lr"); }', "--target=thumbv6m-none-eabi", "special prologue"),
        ("float f(float a, float b) { return a + b + a; }", "-ffast-math", "fast-math"),
        ("float f(float a, float b) { return a * b; }", "--target=i386-linux-gnu -mno-sse", "x87"),
        ("__attribute__((no_stack_protector)) void f(void) {} void g(void) {}", "-fstack-protector", "stack protector"),
        (
            "#include <immintrin.h>\n__m512i f(int *p, __mmask16 m) { return _mm512_maskz_loadu_epi32(m, p); }",
            "-mavx512f",
            "masked vector loads",
        ),
        (
            "typedef char V __attribute__((vector_size(2))); V v;"
            "void f(void) { v = __builtin_shufflevector(v, v, 1, 0); }",
            "",
            "short byte vectors",
        ),
        ("void f(_Atomic long *p, float x) { *p = x; }", "", "atomic stores"),
    ],
)
def test_sensitive_code_keeps_clangs_pipeline(load_program, check_plan, source, flags, description):
    with pytest.raises(CompilerFailure, match=f"needs clang's own passes for its .*{description}"):
        check_plan(source, "prepare,inline-clean;*=instcombine", *flags.split())
    assert check_plan(source, "oz;!f;*=", *flags.split()) == load_program(source, *flags.split())[1].object


def test_the_samples_have_no_sensitive_code(llvm, load_program, samples):
    for name in ("calculator", "compress", "matrix"):
        assert load_program(samples[name].read_text(), "-g", "-fstack-protector-strong")[1]._sensitive_code == []
