"""Plans avoid the miscompiles of LLVM 22.1 that its passes have when they run unguarded."""

import re
import subprocess

import pytest

from rlcompopt.compilers.llvm.plan import Plan
from rlcompopt.compilers.llvm.stages import carry_out

VOLATILE_STORE = """
define void @f(ptr %p) {
  store i32 0, ptr %p
  store volatile i8 1, ptr %p
  ret void
}"""
VOLATILE_MEMSET = """
define void @f(ptr noalias %p, ptr noalias %q) {
  call void @llvm.memset.p0.i64(ptr %p, i8 0, i64 32, i1 true)
  call void @llvm.memcpy.p0.p0.i64(ptr %p, ptr %q, i64 16, i1 false)
  ret void
}"""
ALIGNED_CALL_SLOT = """
declare void @fill(ptr captures(none)) nounwind
declare void @use(ptr)
define void @f(i1 %c) {
  %result = alloca [64 x i8], align 1
  %wide = alloca [64 x i8], align 64
  %narrow = alloca [64 x i8], align 4
  br i1 %c, label %first, label %second
first:
  call void @fill(ptr %wide)
  call void @llvm.memcpy.p0.p0.i64(ptr align 1 %result, ptr align 64 %wide, i64 64, i1 false)
  br label %exit
second:
  call void @fill(ptr %narrow)
  call void @llvm.memcpy.p0.p0.i64(ptr align 1 %result, ptr align 4 %narrow, i64 64, i1 false)
  br label %exit
exit:
  call void @use(ptr %result)
  ret void
}"""
MINIMUM_OFFSET = """
define i1 @f(i64 %x) {
  %positive = icmp sge i64 %x, 0
  br i1 %positive, label %next, label %other
next:
  %a = add nsw i64 %x, -9223372036854775807
  %b = add nsw i64 %a, -1
  %low = icmp sle i64 %b, 0
  br i1 %low, label %check, label %other
check:
  %negative = icmp slt i64 %x, 0
  ret i1 %negative
other:
  ret i1 false
}"""
SAME_SIGN_EXIT = """
define i64 @f(i64 %limit, ptr %p) {
entry:
  br label %loop
loop:
  %index = phi i64 [ 0, %entry ], [ %next, %body ]
  %end = add i64 %index, 2
  %fits = icmp samesign ult i64 %end, %limit
  %usable = icmp sgt i64 %limit, 0
  %continue = and i1 %fits, %usable
  br i1 %continue, label %body, label %exit
body:
  %next = add i64 %index, 1
  %length = load i64, ptr %p, !range !{i64 0, i64 9223372036854775807}
  %inside = icmp ult i64 %index, %length
  br i1 %inside, label %loop, label %exit
exit:
  ret i64 %index
}"""
TWINS = """
extern volatile int port[4]; extern void (*next)(void);
#define TWIN(name, tail) __attribute__((noinline)) void name(void) { port[0] = 1; port[1] = 3; port[2] = 9; tail; }
TWIN(exported_a, ) TWIN(exported_b, )
static TWIN(state_a, next = state_a) static TWIN(state_b, next = state_b)
static TWIN(local_a, port[3] = 5) static TWIN(local_b, port[3] = 5)
void f(void) { state_a(); state_b(); local_a(); local_b(); }
"""


@pytest.mark.parametrize(
    ("module", "name", "correct_pattern"),
    [
        (VOLATILE_STORE, "dse", "store volatile"),
        (VOLATILE_MEMSET, "memcpyopt", r"memset.*i64 32, i1 true"),
        (ALIGNED_CALL_SLOT, "memcpyopt", r"(?s)(%\d+) = alloca \[64 x i8\], align 64.*@fill\(ptr \1\)"),
        (MINIMUM_OFFSET, "constraint-elimination", r"ret i1 %|(?s:ret i1 false.*ret i1 false)"),
        (SAME_SIGN_EXIT, "indvars", r"icmp .*lt i64 %\d+, %0"),
    ],
    ids=["199728", "200100", "208092", "218569", "180870"],
)
def test_a_plan_avoids_a_miscompile_of_the_bare_pass(llvm, tmp_path, module, name, correct_pattern):
    (tmp_path / "a.ll").write_text(module)
    program = llvm.read(tmp_path / "a.ll")
    assert not re.search(correct_pattern, llvm.observe(program, [name], "ir"))
    for plan in (Plan((name,)), Plan((), others=(name,))):
        with llvm.loaded(program) as session:
            carry_out(session, plan)
            assert re.search(correct_pattern, session.observe("ir"))


def test_mergefunc_merges_only_functions_whose_symbol_and_address_do_not_matter(llvm, load_program):
    program, _ = load_program(TWINS, "-fPIC")
    before = llvm.observe(program, ["prepare", "globalopt"], "ir")
    unguarded = subprocess.check_output([llvm.tool("opt"), "-S", "-passes=mergefunc"], input=before, text=True)
    guarded = llvm.observe(program, ["prepare", "globalopt", "mergefunc"], "ir")
    assert [text.count("store volatile i32 9") for text in (before, unguarded, guarded)] == [6, 3, 5]
    assert "rlcompopt-" not in guarded
