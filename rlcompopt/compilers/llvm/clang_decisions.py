"""Run clang's own passes on a program, and read from their remarks what they did."""

import ast
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlcompopt.compilers.program import Program

if TYPE_CHECKING:
    from rlcompopt.compilers.base import Compiler

_REMARK_PASSES = "^(inline|loop-vectorize|loop-idiom|loop-delete|licm)$"
_PASSED_REMARK = re.compile(r"^--- !Passed\nPass: +(\S+)\nName: +(\S+)\n((?:.+\n)+?)\.\.\.$", re.MULTILINE)


class ClangDecisions(NamedTuple):
    # The module as clang hands it to the code generator.
    bitcode: bytes
    # For each function, the functions whose code was inlined into it, transitively.
    inlined: dict[str, set[str]]
    # Whether a loop was vectorized, replaced by a library call, deleted, or relieved of a call.
    accelerates_loop: bool


def _get_field(remark: str, key: str) -> str:
    """A YAML scalar. In double quotes, LLVM escapes control characters as Python does."""
    value = "".join(re.findall(rf"\b{key}: +(.*)", remark)[:1])
    return ast.literal_eval(value) if value.startswith('"') else value.strip("'")


def run_clang_passes(compiler: "Compiler", program: Program) -> ClangDecisions:
    with tempfile.TemporaryDirectory() as temp_directory:
        remarks_path = Path(temp_directory, "remarks.yaml")
        options = ("-emit-llvm-uselists", f"-opt-record-file={remarks_path}", f"-opt-record-passes={_REMARK_PASSES}")
        flags = [argument for option in options for part in option.split("=", 1) for argument in ("-Xclang", part)]
        bitcode = compiler.oz_object(program, "-emit-llvm", *flags)
        remarks = remarks_path.read_text(errors="replace")
    inlined: defaultdict[str, set[str]] = defaultdict(set)
    accelerates_loop = False
    # Callees come before their callers.
    for pass_name, remark_name, remark in _PASSED_REMARK.findall(remarks):
        if pass_name == "inline":
            callee = _get_field(remark, "Callee")
            inlined[_get_field(remark, "Function")] |= {callee, *inlined.get(callee, ())}
        elif pass_name == "licm":
            accelerates_loop |= _get_field(remark, "Inst") == "call"
        else:
            accelerates_loop |= remark_name != "NeverExecutes"
    return ClangDecisions(bitcode, dict(inlined), accelerates_loop)
