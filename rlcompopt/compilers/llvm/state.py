"""What an LLVM 22 worker holds, and the requests it answers. Workers only."""

import re
from contextlib import nullcontext
from typing import Any

import msgspec

from rlcompopt.compilers.llvm.capi import add_base_options, options_set, set_options, set_target_options

# isort: split
from rlcompopt.compilers.llvm import staging
from rlcompopt.compilers.llvm.definition import Pass, definition
from rlcompopt.compilers.llvm.function_attributes import (
    disable_optimization,
    hide_preemptible_definitions,
    restrict_merging,
)
from rlcompopt.compilers.llvm.module import Module
from rlcompopt.compilers.llvm.reading import Reader
from rlcompopt.compilers.objects import object_size
from rlcompopt.compilers.program import Target


class State(Reader):
    def __init__(self) -> None:
        set_options()
        super().__init__()

    def load(self, bitcode: bytes, target: dict[str, Any]) -> None:
        self._load(lambda: Module(bitcode, keep_names=not bitcode))
        self._target = msgspec.convert(target, Target)
        if bitcode:
            set_target_options(self._target.triple)

    def _run(self, passes: list[tuple[str, list[str]]]) -> None:
        for pipeline, options in passes:
            with restrict_merging(self._module) if "mergefunc" in pipeline else nullcontext():
                self._module.run(Pass(pipeline, tuple(options)), self._target)

    def run_clang_pipeline(self, pipeline: str, pinned: list[str]) -> None:
        staging.run_clang_pipeline(self._module, self._target, pipeline, pinned)

    def run_module_stage(self, steps: list[staging.Step], inlining: dict[str, bool], pinned: list[str]) -> None:
        with (
            add_base_options(definition().safeguards.options),
            staging.inlining_decided(self._module, inlining),
            disable_optimization(self._module, {*pinned}),
            hide_preemptible_definitions(self._module),
        ):
            for pipeline, options, skip_pattern in steps:
                if not (skip_pattern and re.search(skip_pattern, self._module.text())):
                    self._run([(pipeline, options)])

    def run_function_stage(self, groups: list[staging.Group]) -> None:
        with add_base_options(definition().safeguards.options):
            staging.run_on_functions(self._module, self._target, groups)

    def function_names(self) -> list[str]:
        return [name for name, _ in self._module.functions()]

    def group_functions(self) -> list[str]:
        return staging.group_functions(self._module)

    def emit_with_frame_sizes(self, options: list[str]) -> tuple[bytes, dict[str, int]]:
        with options_set(tuple(options)):
            result = self._module.emit_with_frame_sizes(self._target)
        self.load(b"", {})
        return result

    def disassemble_bitcode(self, bitcode: bytes) -> str:
        with Module(bitcode) as module:
            return module.text()

    def isolate(self, name: str) -> None:
        staging.isolate(self._module, self._target, name)

    def code_digest(self) -> str:
        digest = staging.code_digest(self._module)
        self.load(b"", {})
        return digest

    def object_size(self) -> int:
        """Generate code from the bitcode last digested: the same bitcode that clang would be given."""
        with Module(self._snapshot) as copy:
            copy.verify()
            return object_size(copy.emit_object(self._target))
