"""The commands that clang's driver would run, as `clang -###` lists them. Every flag has one spelling there."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from rlcompopt.compilers.program import Target

# Passes inside clang's own pipeline give these their meaning, and another pipeline would lose it.
NEEDS_CLANGS_PIPELINE = (
    *("-fsanitize", "--coverage", "-coverage", "-fprofile-", "-fcs-profile", "-fauto-profile", "-ftest-coverage"),
    *("-fmemory-profile", "-finstrument-function", "-fpass-plugin", "-fpseudo-probe", "-fenable-matrix"),
    *("-flto", "-ffat-lto", "-fembed-bitcode", "-fopenmp-targets", "--offload", "-fexperimental-sanitize"),
)
# These steer clang's passes, report on them, or write a second file that describes clang's object.
_ABOUT_CLANGS_OBJECT = (
    *("-disable-llvm-passes", "-disable-llvm-optzns", "-Rpass", "-opt-record", "-fveclib", "-pg", "-fxray"),
    *("-split-dwarf", "-ftime-", "-serialize-diagnostic", "-save-temps", "-fthinlto", "-fcuda"),
    *("-load", "-plugin", "-add-plugin", "-fmodule-output", "-fdebug-pass", "-stats-file", "-fwhole-program"),
    *("-fbasic-block", "-fsplit-machine", "-mlink-", "-fembed-offload", "-fsycl", "-header-include-file"),
    "-record-command-line",
)
# The -mllvm options that only the code generator, the assembler or the debug-information writer reads. The driver
# adds most of them for flags such as -masm=intel. Any other may steer the passes that we replace.
_CODE_GENERATOR_OPTIONS = (
    *("-x86-asm-syntax", "-x86-branches-within-32B-boundaries", "-x86-align-branch", "-x86-pad-max-prefix-size"),
    *("-enable-machine-outliner", "-aarch64-enable-global-merge", "-arm-global-merge", "-arm-implicit-it"),
    *("-arm-restrict-it", "-arm-default-it", "-arm-add-build-attributes", "-riscv-add-build-attributes"),
    *("-wasm-enable-eh", "-wasm-enable-sjlj", "-wasm-use-legacy-eh", "-enable-emscripten-"),
    *("-generate-arange-section", "-generate-type-units", "-dwarf-inlined-strings", "-dwarf-linkage-names"),
)
_CODE_ACTIONS = {"-emit-obj", "-S", "-emit-llvm", "-emit-llvm-bc"}
BITCODE_MAGIC = b"BC\xc0\xde"
STACK_USAGE = "-stack-usage-file"
_LANGUAGES = ("c", "c++", "cpp-output", "c++-cpp-output", "ir")
_WORD = r' "((?:[^"\\]|\\.)*)"'


@dataclass(frozen=True)
class Job:
    # Without the program.
    words: tuple[str, ...]

    def values(self, option: str) -> list[str]:
        return [value for name, value in pairwise(self.words) if name == option]

    def value(self, option: str) -> str:
        return "".join(self.values(option)[-1:])

    @property
    def is_clangs(self) -> bool:
        """Not a linker or an outside assembler."""
        return self.words[:1] in (("-cc1",), ("-cc1as",))

    @property
    def level(self) -> str:
        return next((word for word in reversed(self.words) if word.startswith("-O")), "-O0")

    @property
    def source(self) -> str:
        return self.words[-1]

    @property
    def output(self) -> str:
        return self.value("-o")

    @property
    def generates_code(self) -> bool:
        """Not a job that only preprocesses, checks, precompiles, assembles or links."""
        return self.words[:1] == ("-cc1",) and not _CODE_ACTIONS.isdisjoint(self.words)

    @property
    def directory(self) -> Path:
        """Where the driver runs this job: it changes to its -working-directory."""
        return Path(self.value("-working-directory"))

    def resolve_path(self, name: str) -> Path:
        """The job applies -working-directory to its source and its object once more."""
        return self.directory / self.directory / name

    def replace_value(self, option: str, value: str) -> "Job":
        return Job(tuple(value if name == option else word for name, word in pairwise(("", *self.words))))

    def remove_option(self, option: str) -> "Job":
        """Remove `option` and its value."""
        return Job(tuple(word for name, word in pairwise(("", *self.words)) if option not in (name, word)))

    def find_skip_reason(self) -> str | None:
        """None if this makes an object at -Oz or -Os, under flags whose meaning other passes keep."""
        if self.level not in ("-Oz", "-Os"):
            return f"the last optimization level is {self.level}"
        for name, word in pairwise(self.words):
            if name == "-mllvm" and not f"-{word.lstrip('-')}".startswith(_CODE_GENERATOR_OPTIONS):
                return f"the flag -mllvm {word}"
            if name != "-mllvm" and word.startswith(NEEDS_CLANGS_PIPELINE + _ABOUT_CLANGS_OBJECT):
                return f"the flag {word}"
        if "-emit-obj" not in self.words:
            return "clang writes assembly or IR, as under -S, -emit-llvm or -fno-integrated-as"
        if "-vectorize-slp" not in self.words:
            return "the flag -fno-slp-vectorize"
        if self.words[-3] != "-x" or self.words[-2] not in _LANGUAGES:
            return f"the language {self.value('-x')}"
        return None

    def target(self) -> Target:
        return Target(
            triple=self.value("-triple"),
            cpu=self.value("-target-cpu"),
            features=",".join(self.values("-target-feature")),
            abi=self.value("-target-abi"),
            pic=self.value("-mrelocation-model") == "pic",
            code_model=next((word.partition("=")[2] for word in self.words if word.startswith("-mcmodel=")), ""),
        )

    def front_end(self) -> list[str]:
        """Arguments that write to standard output what this job hands to its first pass."""
        words = [
            "-emit-llvm-bc" if word == "-emit-obj" else word for word in self.remove_option("-dependency-file").words
        ]
        return [*words, "-emit-llvm-uselists", "-disable-llvm-passes", "-o", "-"]

    def code_generation(self) -> list[str]:
        """Arguments that do the rest of this job, but for its passes, from standard input to standard output."""
        # -v prints the version, which is no diagnostic.
        words = [word for word in self.remove_option(STACK_USAGE).words[:-3] if word != "-v"]
        return [*words, "-disable-llvm-passes", "-o", "-", "-x", "ir", "-"]


def jobs_in(listing: str) -> list[Job]:
    """The driver quotes every word, with a backslash before `"`, `\\` and `$`."""
    lines = re.finditer(f"^(?:{_WORD})+$", listing, re.MULTILINE | re.DOTALL)
    quoted = (re.findall(_WORD, line[0], re.DOTALL) for line in lines)
    return [Job(tuple(re.sub(r"\\(.)", r"\1", word) for word in words[1:])) for words in quoted]
