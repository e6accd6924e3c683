"""clang's build of a program, and the checks that hold a candidate to what it guarantees."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rlcompopt.compilers.disassembly import MachineCode, parse_frame_sizes, read_machine_code
from rlcompopt.compilers.llvm.call_checks import Violation, find_call_violations
from rlcompopt.compilers.llvm.clang_decisions import ClangDecisions
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.ir_text import FloatConstants, read_float_constants, split_functions
from rlcompopt.compilers.llvm.plan import Pipeline, Plan
from rlcompopt.compilers.llvm.sensitive_code import SensitiveCode, find_sensitive_code
from rlcompopt.compilers.objects import are_equivalent, object_size, symbols
from rlcompopt.compilers.program import Program
from rlcompopt.errors import CompilerFailure

_INLINE_DEFINITION = re.compile(r"\b(?:template\s*<|inline\b)[^;{}()]{0,500}?(\w+)\s*\(")
_LINKER_DEFINED = frozenset(["_GLOBAL_OFFSET_TABLE_"])
_STANDARD_LIBRARY_MEMBER = re.compile(r"_Z(T[VIT])?(N[KRO]*)?S[tasiod]")
# The dynamic linker cannot replace such a definition, or only by an equivalent one.
_NOT_PREEMPTIBLE = re.compile(r"define [^@]*\b(dso_local|hidden|protected|internal|private|\w+_odr|available_\w+) ")


class GeneratedCode(NamedTuple):
    """An object, and what the checks need to know of the module that it was generated from."""

    contents: bytes
    frame_sizes: dict[str, int]
    float_constants: FloatConstants | None = None


class ContractViolation(CompilerFailure):
    """A candidate could behave differently from clang's object."""

    def __init__(self, violations: list[Violation]) -> None:
        super().__init__(violations[0].reason)
        self.violations = violations


class Baseline:
    """clang's own object `contents` of `program`. docs/guarantees.md describes the checks."""

    def __init__(self, compiler: LlvmCompiler, program: Program, contents: bytes) -> None:
        self._compiler, self._program = compiler, program
        self.object, self.size, self._symbols = contents, object_size(contents), symbols(contents)
        self.has_unwind_table = b".eh_frame\0" in contents

    def _read_text(self, bitcode: bytes) -> str:
        with self._compiler.borrow() as session:
            return str(session.revive().call("disassemble_bitcode", bitcode))

    @cached_property
    def _decisions(self) -> ClangDecisions:
        return self._compiler.get_clang_decisions(self._program)

    @cached_property
    def _source_text(self) -> str:
        return self._read_text(self._program.bitcode)

    @cached_property
    def _source_functions(self) -> dict[str, str]:
        return split_functions(self._source_text)

    @cached_property
    def _optimized_text(self) -> str:
        return self._read_text(self._decisions.bitcode)

    @cached_property
    def _regenerated(self) -> tuple[bytes, str]:
        """clang's object and its stack usage, generated from bitcode as a candidate's are."""
        return self._compiler.generate_with_stack_usage(self._program, self._decisions.bitcode, "-w")

    def check_reproducible(self) -> None:
        """Raise CompilerFailure if a flag or an input has an effect that generating code from bitcode would lose."""
        if not are_equivalent(self._regenerated[0], self.object):
            raise CompilerFailure("clang's object cannot be reproduced from bitcode with these flags and inputs")

    @cached_property
    def _machine_code(self) -> MachineCode:
        self.check_reproducible()
        return self._disassemble(self.object, parse_frame_sizes(self._regenerated[1]))

    def _disassemble(self, contents: bytes, frame_sizes: dict[str, int]) -> MachineCode:
        return read_machine_code(self._compiler.tool("llvm-objdump"), contents, frame_sizes)

    @cached_property
    def _sensitive_code(self) -> list[SensitiveCode]:
        return find_sensitive_code(self._source_functions.values(), self._program.target)

    @property
    def clang_pipeline_reason(self) -> str | None:
        """What in the program makes plans start from clang's optimized IR, if anything."""
        if self._sensitive_code:
            return self._sensitive_code[0].description
        return "loops, which they accelerate" if self._decisions.accelerates_loop else None

    @cached_property
    def reads_assembler_files(self) -> bool:
        """Whether the program's assembly names files, which only clang can find."""
        return bool(re.search(r"\.(incbin|include)\b", self._source_text, re.IGNORECASE))

    @cached_property
    def float_constants(self) -> FloatConstants | None:
        """Those of clang's IR, if the program has a multiply-add: folding rounds it otherwise than executing does."""
        return read_float_constants(self._optimized_text) if "@llvm.fmuladd." in self._source_text else None

    @cached_property
    def preemptible_functions(self) -> dict[str, bool]:
        """The functions that the dynamic linker may replace, and whether clang inlines each anywhere."""
        inlined = set[str]().union(*self._decisions.inlined.values())
        functions = self._source_functions.items()
        return {name: name in inlined for name, text in functions if not _NOT_PREEMPTIBLE.match(text)}

    def defines(self, function: str) -> bool:
        return function in self._machine_code.functions

    @cached_property
    def required_pins(self) -> frozenset[str]:
        """The functions that every plan must leave to clang."""
        if not self._sensitive_code:
            return frozenset()
        functions = split_functions(self._optimized_text).items()
        return frozenset(name for name, text in functions if any(kind.matches(text) for kind in self._sensitive_code))

    def select_pins(self, violations: Iterable[Violation]) -> frozenset[str]:
        """The functions to pin so that `violations` go away. One that clang inlines goes with its callers."""
        names = {violation.functions[0] for violation in violations if violation.functions}
        inlined = self._decisions.inlined
        callers = (caller for name in names if not self.defines(name) for caller in inlined if name in inlined[caller])
        return frozenset(filter(self.defines, (*names, *callers)))

    @property
    def allows_codegen_options(self) -> bool:
        return all(kind.allows_codegen_options for kind in self._sensitive_code)

    def check_pipeline(self, pipeline: Pipeline) -> None:
        """Raise CompilerFailure unless `pipeline` leaves to clang what no check of an object could confirm."""
        if reason := self.clang_pipeline_reason:
            plan = pipeline if isinstance(pipeline, Plan) and pipeline.starts_from_clang else None
            if not plan or self.required_pins - plan.pinned or (plan.generator and not self.allows_codegen_options):
                raise CompilerFailure(f"the program needs clang's own passes for its {reason}")

    def find_violations(self, code: GeneratedCode) -> list[Violation]:
        candidate = self._disassemble(code.contents, code.frame_sizes)
        inlined, preemptible = self._decisions.inlined, self.preemptible_functions.keys()
        try:
            calls = list(find_call_violations(self._machine_code, candidate, inlined, preemptible))
        except RecursionError:
            raise CompilerFailure("a chain of inlined functions is too long to check") from None
        return [*self._find_symbol_violations(code, candidate), *calls, *self._find_rounding_violations(code)]

    def _find_symbol_violations(self, code: GeneratedCode, candidate: MachineCode) -> Iterator[Violation]:
        """No library is assumed: the link may have -nostdlib, and a library's function may only share a name."""
        actual = symbols(code.contents)
        if differing := actual.strong ^ self._symbols.strong:
            yield Violation(f"it exports other symbols than clang's object: {sorted(differing)[:3]}", ())
        for name in self._source_file_instances:
            if name not in candidate.functions:
                yield Violation(f"it does not define {name}, which clang's object does", (name,), {name: False})
        needs_standard_library = any(map(_STANDARD_LIBRARY_MEMBER.match, self._symbols.undefined))
        for symbol in sorted(actual.undefined - self._symbols.undefined - _LINKER_DEFINED):
            # The headers declare which template instances the C++ library defines.
            is_inlinable = symbol in self._source_functions
            if not (is_inlinable and needs_standard_library and _STANDARD_LIBRARY_MEMBER.match(symbol)):
                users = [name for name, function in candidate.functions.items() if symbol in function.references]
                reason = f"it needs the symbol {symbol}, which clang's object does not"
                for user in users or [""]:
                    yield Violation(reason, (user,) if user else (), {symbol: True} if is_inlinable else {})

    @cached_property
    def _source_file_instances(self) -> list[str]:
        """The templates and inline functions of the source file itself that clang's object defines.

        Another file may only declare one. That is ill-formed, but it links if clang happens to emit the function.
        """
        path = Path(self._program.directory or "", self._program.name)
        shared = [name for name, text in self._source_functions.items() if text.startswith("define linkonce_odr")]
        if not (shared and path.is_file()):
            return []
        identifiers = {f"{len(name)}{name}" for name in _INLINE_DEFINITION.findall(path.read_text(errors="replace"))}
        return [name for name in shared if self.defines(name) and any(part in name for part in identifiers)]

    def _find_rounding_violations(self, code: GeneratedCode) -> Iterator[Violation]:
        expected, actual = self.float_constants or {}, code.float_constants or {}
        for name in sorted(expected.keys() & actual.keys()):
            if expected[name] != actual[name]:
                yield Violation(f"{name} folds other floating-point constants than clang's version", (name,))
