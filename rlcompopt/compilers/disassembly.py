"""The calls that each function of an object makes, read from llvm-objdump's disassembly.

Whether a call becomes a jump is decided during code generation, so only machine code can tell.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rlcompopt.compilers.clang import run_tool
from rlcompopt.errors import CompilerFailure

# The target of every call or jump through a pointer. A jump table cannot be told from an indirect tail call.
INDIRECT = "(indirect)"
# The machine outliner numbers its functions anew in every object.
OUTLINED_PREFIX = "OUTLINED_FUNCTION_"

_CONDITION = r"(?:eq|ne|[hc]s|lo|cc|mi|pl|v[sc]|hi|ls|[gl][et])?(?:\.[wn])?"


class _Architecture(NamedTuple):
    call_mnemonics: str
    jump_mnemonics: str
    return_address_bytes: int = 0


_ARCHITECTURES = {
    "x86-64": _Architecture(r"call[lq]?", r"j[a-z]+", 8),
    "i386": _Architecture(r"call[lw]?", r"j[a-z]+", 4),
    "aarch64": _Architecture(r"bl|blr(?:a[ab]z?)?", r"b(?:\.\w+)?|br(?:a[ab]z?)?"),
    "arm": _Architecture(rf"bl(?:x|xns)?{_CONDITION}", rf"b(?:x|xns)?{_CONDITION}(?!\tlr)"),
    "riscv": _Architecture(r"jalr?", r"jr?(?!\tt0)"),
    "wasm": _Architecture(r"call(?:_indirect)?", r"return_call(?:_indirect)?"),
}
_FILE_FORMAT = re.compile(rf"file format (?:elf(32|64)-)?(?:little|big)?({'|'.join(_ARCHITECTURES)})")
_RELOCATION = r"\t+(?P<offset>\w+):  (?P<type>R_\w+)\t(?P<symbol>.*?)(?P<addend>[+-](?:0x\w+|\d+))?$"
_ADDRESS_OPERAND = re.compile(r"(?:^|, )0x(\w+) <|<(.+)>$")


@dataclass
class MachineFunction:
    # The frame as -fstack-usage reports it, and the return address where a call pushes one.
    stack_bytes: int
    # Call sites by target.
    calls: Counter[str] = field(default_factory=Counter)
    tail_calls: Counter[str] = field(default_factory=Counter)
    # Every symbol that its relocations name.
    references: set[str] = field(default_factory=set)


class MachineCode(NamedTuple):
    word_bytes: int
    functions: dict[str, MachineFunction]


@dataclass
class _Branch:
    function: str
    is_call: bool
    section_index: int
    operands: str
    relocation: re.Match[str] | None


class _Listing:
    """The functions and branches of one disassembly."""

    def __init__(self, text: str, architecture: _Architecture, frame_sizes: Mapping[str, int]) -> None:
        self.functions: dict[str, MachineFunction] = {}
        self.branches: list[_Branch] = []
        self._section_names: list[str] = []
        # A location is a section index and an address.
        self._label_locations: dict[str, tuple[int, int]] = {}
        self._function_at: dict[tuple[int, int], str] = {}
        function, branch_end, pending_relocation = "", -1, None
        for line in _match_lines(text, architecture):
            section_index = len(self._section_names) - 1
            if line["section"]:
                self._section_names.append(line["section"])
                function = ""
            elif label := line["label"]:
                location = self._label_locations[label] = section_index, int(line["address"], 16)
                if label in frame_sizes or label.startswith(OUTLINED_PREFIX):
                    function = self._function_at[location] = label
                    stack_bytes = frame_sizes.get(label, 0) + architecture.return_address_bytes
                    self.functions[label] = MachineFunction(stack_bytes)
            elif function and line["type"]:
                self.functions[function].references.add(line["symbol"])
                if line["type"].startswith("R_RISCV_CALL"):
                    pending_relocation = line  # it is on the auipc before the branch
                elif line.start() == branch_end + 1 and not line["type"].startswith("R_RISCV"):
                    self.branches[-1].relocation = line
            elif function:
                branch = _Branch(function, bool(line["call"]), section_index, line["operands"], pending_relocation)
                self.branches.append(branch)
                branch_end, pending_relocation = line.end(), None

    def get_target(self, branch: _Branch) -> str | None:
        """The function or symbol that `branch` transfers control to, or None for a branch within its function."""
        operand, relocation = _ADDRESS_OPERAND.search(branch.operands.partition("  ")[0]), branch.relocation
        if not relocation:
            if not operand:
                return INDIRECT
            location = (branch.section_index, int(operand[1], 16)) if operand[1] else self._get_location(operand[2])
            target = self._function_at.get(location)
            return target if branch.is_call or target != branch.function else None
        is_through_pointer = branch.operands.startswith("*") and not re.search("GOT(?!OFF)|TLS", relocation["type"])
        if is_through_pointer or "TYPE_INDEX" in relocation["type"]:
            return INDIRECT
        symbol = relocation["symbol"]
        if symbol not in self._section_names:
            return self._function_at.get(self._get_location(symbol), symbol)
        if self._section_names.count(symbol) > 1 or not (operand and operand[1]):
            return INDIRECT
        # The operand shows an implicit addend, relative to the relocation's offset.
        address = int(relocation["addend"] or "0", 0) + int(operand[1], 16) - int(relocation["offset"], 16)
        return self._function_at.get((self._section_names.index(symbol), address), INDIRECT)

    def _get_location(self, label: str) -> tuple[int, int]:
        return self._label_locations.get(label, (-1, 0))


def _match_lines(text: str, architecture: _Architecture) -> Iterator[re.Match[str]]:
    mnemonic = rf"(?:(?P<call>{architecture.call_mnemonics})|{architecture.jump_mnemonics})"
    lines = (
        r"Disassembly of section (?P<section>.*):$",
        r"(?P<address>[0-9a-f]+) <(?P<label>.*)>:$",
        _RELOCATION,
        rf" *\w+: +\t(?:notrack\t+)?{mnemonic}\t *(?P<operands>.*)",
    )
    return re.finditer(f"^(?:{'|'.join(lines)})", text, re.MULTILINE)


def parse_frame_sizes(stack_usage: str) -> dict[str, int]:
    """Frame sizes by function, from the lines `LOCATION:FUNCTION<tab>BYTES<tab>KIND` of -fstack-usage."""
    lines = re.findall(r"^(?:.*?:\d+|[^:\n]*):(.*)\t(\d+)\t\w+$", stack_usage, re.MULTILINE)
    return {name: int(size) for name, size in lines}


def read_machine_code(objdump: Path, contents: bytes, frame_sizes: Mapping[str, int]) -> MachineCode:
    """Disassemble the object `contents`, whose functions are the keys of `frame_sizes`."""
    arguments = ["--disassemble", "--reloc", "--no-show-raw-insn", "--show-all-symbols", "-"]
    text = run_tool(objdump, arguments, "an object", contents).stdout.decode(errors="replace")
    if not (file_format := _FILE_FORMAT.search(text)):
        raise CompilerFailure("the calls of an object cannot be checked for this target")
    listing = _Listing(text, _ARCHITECTURES[file_format[2]], frame_sizes)
    for branch in listing.branches:
        if target := listing.get_target(branch):
            function = listing.functions[branch.function]
            (function.calls if branch.is_call else function.tail_calls)[target] += 1
    return MachineCode(int(file_format[1] or 32) // 8, listing.functions)
