"""Constructs whose meaning depends on which passes run. A program that has one keeps clang's own pipeline."""

import re
from collections.abc import Collection
from typing import NamedTuple

from rlcompopt.compilers.program import Target


class SensitiveCode(NamedTuple):
    description: str
    # For the text of a function and its attributes. A function that still matches after clang's passes gets no others.
    pattern: str
    allows_codegen_options: bool = True
    # The program is sensitive only if some function matches this too.
    context_pattern: str = ""

    def matches(self, function_text: str) -> bool:
        return bool(re.search(self.pattern, function_text))


_FLOAT_OPERATION = r" (?:fadd|fsub|fmul|fdiv|frem|fcmp|fptrunc|call) "
_KINDS = (
    SensitiveCode("checks of object sizes", r"@llvm\.objectsize\."),
    SensitiveCode("uses of __builtin_constant_p", r"@llvm\.is\.constant\."),
    SensitiveCode(
        "uses of a return or frame address", r"@llvm\.(?:(?:addressof)?returnaddress|frameaddress|eh\.dwarf)"
    ),
    SensitiveCode("uses of the floating-point environment", r"@fe(?:setround|setenv|testexcept|enableexcept)\("),
    SensitiveCode("calls of setjmp", r"returns_twice|@llvm\.eh\.sjlj"),
    # The external definition is another function, which may only share the name.
    SensitiveCode("C99 inline functions", r"(?s)\Adefine available_externally [^@]*@(?!_Z)(?!.*alwaysinline)"),
    # Such a function may have to run while the memory that holds the others cannot be read.
    SensitiveCode("functions in named sections", r'\Adefine .* section "(?!\.text\.startup")'),
    SensitiveCode(
        "interrupt handlers or functions with a special prologue",
        r'"interrupt"| naked |x86_intrcc|"no_caller_saved_registers"|"cmse_nonsecure_entry"|"zero-call-used-regs"',
    ),
    SensitiveCode(
        "fast-math operations",
        rf"{_FLOAT_OPERATION}(?:fast|reassoc|nnan|ninf|nsz|arcp|contract|afn) ",
        allows_codegen_options=False,
    ),
    # Inlining into a function without a stack protector drops the callee's.
    SensitiveCode("functions without a stack protector", r"(?s)\A(?!.* ssp)", context_pattern=r" ssp(?:strong|req)? "),
    # Triggers of miscompiles in LLVM 22.1, by their numbers in its tracker: 215453, 204549 and 199592.
    SensitiveCode("masked vector loads", r"@llvm\.(?:masked\.load|x86\.avx2?\.maskload)"),
    SensitiveCode("short byte vectors", r"shufflevector <[248] x i8>", allows_codegen_options=False),
    SensitiveCode("64-bit atomic stores beside floats", r"store atomic (?:volatile )?i64", context_pattern=" float"),
)
# The x87 keeps values in extended precision until they are spilled.
_X87 = SensitiveCode(
    "x87 arithmetic",
    r"(?s)\A(?!.*\+sse2).*(?: (?:fadd|fsub|fmul|fdiv|fptrunc|[su]itofp) |@llvm\.fmuladd\.)",
    allows_codegen_options=False,
)


def find_sensitive_code(function_texts: Collection[str], target: Target) -> list[SensitiveCode]:
    kinds = (*_KINDS, _X87) if re.match(r"i\d86", target.triple) else _KINDS
    present = (kind for kind in kinds if any(map(kind.matches, function_texts)))
    return [kind for kind in present if any(re.search(kind.context_pattern, text) for text in function_texts)]
