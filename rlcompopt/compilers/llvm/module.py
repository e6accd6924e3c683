"""An LLVM module in a context of its own. Workers only."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import CFUNCTYPE, byref, c_size_t, c_void_p
from functools import cache
from typing import Self

from rlcompopt.compilers.llvm.capi import IS_LLVM_10, api, options_set, take_buffer, take_error, take_message
from rlcompopt.compilers.llvm.definition import Pass
from rlcompopt.compilers.program import Target
from rlcompopt.errors import CompilerFailure

_RELOCATION_STATIC, _RELOCATION_PIC = 1, 2
_CODEGEN_DEFAULT_LEVEL = 2
_CODE_MODELS = {"tiny": 2, "small": 3, "kernel": 4, "medium": 5, "large": 6}
_OBJECT_FILE = 1
_SEVERITY_ERROR = 0
_DiagnosticHandler = CFUNCTYPE(None, c_void_p, c_void_p)
_IGNORE_DIAGNOSTIC = _DiagnosticHandler(lambda *_: None)
_FRAME_SIZE_WARNING = re.compile(r"stack frame size \((\d+)\) exceeds limit \(0\) in function '(.*)'")
VERIFIER_RETURNS_STATUS = 2
_LINKONCE_ODR, _APPENDING = 3, 7
# External, weak, weak_odr and common: kept although nothing in the module uses them.
_EXPORTED_LINKAGES = (0, 5, 6, 14)


@cache
def _pass_builder_options() -> int:
    return api.CreatePassBuilderOptions()


@cache
def _machine(target: Target) -> int:
    backend, message = c_void_p(), c_void_p()
    if api.GetTargetFromTriple(target.triple.encode(), byref(backend), byref(message)):
        raise CompilerFailure(take_message(message))
    options = api.CreateTargetMachineOptions()
    api.TargetMachineOptionsSetCPU(options, target.cpu.encode())
    api.TargetMachineOptionsSetFeatures(options, target.features.encode())
    api.TargetMachineOptionsSetABI(options, target.abi.encode())
    api.TargetMachineOptionsSetRelocMode(options, _RELOCATION_PIC if target.pic else _RELOCATION_STATIC)
    api.TargetMachineOptionsSetCodeModel(options, _CODE_MODELS.get(target.code_model, 0))
    api.TargetMachineOptionsSetCodeGenOptLevel(options, _CODEGEN_DEFAULT_LEVEL)
    machine = api.CreateTargetMachineWithOptions(backend, target.triple.encode(), options)
    api.DisposeTargetMachineOptions(options)
    return machine


class Module:
    """A shared context would rename the second copy of each named type, so every module has its own."""

    def __init__(self, data: bytes, name: bytes = b"program", *, keep_names: bool = False) -> None:
        self._context = api.ContextCreate()
        api.ContextSetDiscardValueNames(self._context, not keep_names)
        module, message = c_void_p(), c_void_p()
        buffer = api.CreateMemoryBufferWithMemoryRangeCopy(data, len(data), name)
        if api.ParseIRInContext(self._context, buffer, byref(module), byref(message)):  # takes the buffer
            self.close()
            raise CompilerFailure(take_message(message).rstrip())
        self.address: int = module.value or 0

    def close(self) -> None:
        api.ContextDispose(self._context)  # and the module with it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def triple(self) -> str:
        return api.GetTarget(self.address).decode(errors="replace")

    def retarget(self, target: Target) -> None:
        """All that clang does to IR before its first pass."""
        layout = api.CreateTargetDataLayout(_machine(target))
        api.SetTarget(self.address, target.triple.encode())
        api.SetModuleDataLayout(self.address, layout)
        api.DisposeTargetData(layout)

    def verify(self) -> None:
        message = c_void_p()
        broken = api.VerifyModule(self.address, VERIFIER_RETURNS_STATUS, byref(message))
        complaints = take_message(message)
        if broken:
            raise CompilerFailure(f"LLVM's verifier rejects the module: {complaints[:1000].rstrip()}")

    def run(self, step: Pass, target: Target, functions: Sequence[int] | None = None) -> None:
        """Run a step on the module or on some of its functions.

        Analyses start fresh, so that how steps are grouped into requests changes nothing.
        """
        if step.options:
            with options_set(step.options):
                return self.run(Pass(step.pipeline), target, functions)
        arguments = step.pipeline.encode(), _machine(target), _pass_builder_options()
        if functions is None:
            error = api.RunPasses(self.address, *arguments)
        else:
            error = next(filter(None, (api.RunPassesOnFunction(each, *arguments) for each in functions)), None)
        if error:
            raise CompilerFailure(take_error(error))

    @contextmanager
    def _handle_diagnostics(self, handler: object) -> Iterator[None]:
        """Without a handler, LLVM prints each diagnostic, and exits on an error."""
        api.ContextSetDiagnosticHandler(self._context, handler, None)
        try:
            yield
        finally:
            api.ContextSetDiagnosticHandler(self._context, None, None)

    def bitcode(self) -> bytes:
        # The writer parses module-level assembly for a symbol table, and cannot find the files that it includes.
        with self._handle_diagnostics(_IGNORE_DIAGNOSTIC):
            return take_buffer(api.WriteBitcodeToMemoryBuffer(self.address))

    def text(self) -> str:
        return take_message(api.PrintModuleToString(self.address))

    def emit_object(self, target: Target) -> bytes:
        """Generate code. That rewrites the IR, so the module is of no use afterwards."""
        buffer, message = c_void_p(), c_void_p()
        if api.TargetMachineEmitToMemoryBuffer(
            _machine(target), self.address, _OBJECT_FILE, byref(message), byref(buffer)
        ):
            raise CompilerFailure(take_message(message))
        return take_buffer(buffer)

    def emit_with_frame_sizes(self, target: Target) -> tuple[bytes, dict[str, int]]:
        """As `emit_object`, with each function's frame size. The C API reports that only in a warning."""
        frame_sizes, errors = {}, []
        for name, function in self.functions():
            api.AddTargetDependentFunctionAttr(function, b"warn-stack-size", b"0")
            frame_sizes[name] = 0

        @_DiagnosticHandler
        def handle_diagnostic(diagnostic: int, _: int) -> None:
            description = take_message(api.GetDiagInfoDescription(diagnostic))
            if api.GetDiagInfoSeverity(diagnostic) == _SEVERITY_ERROR:
                errors.append(description)
            elif match := _FRAME_SIZE_WARNING.search(description):
                frame_sizes[match[2]] = int(match[1])

        with self._handle_diagnostics(handle_diagnostic):
            contents = self.emit_object(target)
        if errors:
            raise CompilerFailure(errors[0])
        return contents, frame_sizes

    def definitions(self, *kinds: str) -> Iterator[tuple[str, int]]:
        for kind in kinds:
            value = getattr(api, "GetFirst" + kind)(self.address)
            while value:
                if not api.IsDeclaration(value):
                    yield api.GetValueName2(value, byref(c_size_t())).decode(errors="replace"), value
                value = getattr(api, "GetNext" + kind)(value)

    def functions(self) -> list[tuple[str, int]]:
        """The name and the handle of each function that has a body."""
        return list(self.definitions("Function"))

    def keep_only(self, function: int) -> None:
        """Drop all that `function` does not reach. What stays keeps its linkage, as inlining depends on it."""
        kinds = ("Function", "Global", "GlobalAlias")
        linkages = {}
        for index, (name, value) in enumerate(list(self.definitions(*kinds))):
            linkage = api.GetLinkage(value)
            if index == function:
                api.SetLinkage(value, _EXPORTED_LINKAGES[0])
            elif linkage == _APPENDING:
                api.DeleteGlobal(value)
            elif linkage in _EXPORTED_LINKAGES:
                linkages[name] = linkage
                api.SetLinkage(value, _LINKONCE_ODR)
        if IS_LLVM_10:
            manager = api.CreatePassManager()
            api.AddGlobalDCEPass(manager)
            api.RunPassManager(manager, self.address)
            api.DisposePassManager(manager)
        else:
            api.RunPasses(self.address, b"globaldce", None, _pass_builder_options())
        for name, value in self.definitions(*kinds):
            if name in linkages:
                api.SetLinkage(value, linkages[name])
