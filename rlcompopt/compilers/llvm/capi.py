"""The part of LLVM's C API that workers call. Importing this loads libLLVM: workers only."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

# Before numpy and numba, which would otherwise load the system's older libstdc++ first.
library = ctypes.CDLL(os.environ["RLCOMPOPT_WORKER_LIBRARY"])
# Workers of the compilergym compiler read modules with LLVM 10: typed pointers, and the old pass manager.
IS_LLVM_10 = not hasattr(library, "LLVMRunPasses")

_PARSE_OPTIONS = "_ZN4llvm2cl23ParseCommandLineOptionsEiPKPKcNS_9StringRefEPNS_11raw_ostreamEPNS_3vfs10FileSystemES2_b"

_TYPES = {"v": None, "p": c_void_p, "s": c_char_p, "i": c_int, "z": c_size_t}

# Result, then arguments: void, pointer, string, int, size_t.
_SIGNATURES = {
    "ContextCreate": "p",
    "ContextDispose": "vp",
    "ContextSetDiscardValueNames": "vpi",
    "CreateMemoryBufferWithMemoryRangeCopy": "pszs",
    "GetBufferStart": "pp",
    "GetBufferSize": "zp",
    "DisposeMemoryBuffer": "vp",
    "DisposeMessage": "vp",
    "GetErrorMessage": "pp",
    "DisposeErrorMessage": "vp",
    "ParseIRInContext": "ipppp",
    "VerifyModule": "ipip",
    "WriteBitcodeToMemoryBuffer": "pp",
    "PrintModuleToString": "pp",
    "PrintValueToString": "pp",
    "GetModuleFlag": "ppsz",
    "GetVisibility": "ip",
    "GetAlignment": "ip",
    "GetTarget": "sp",
    "SetTarget": "vps",
    "CreateTargetDataLayout": "pp",
    "SetModuleDataLayout": "vpp",
    "DisposeTargetData": "vp",
    "GetTargetFromTriple": "ispp",
    "CreateTargetMachineOptions": "p",
    "DisposeTargetMachineOptions": "vp",
    "TargetMachineOptionsSetCPU": "vps",
    "TargetMachineOptionsSetFeatures": "vps",
    "TargetMachineOptionsSetABI": "vps",
    "TargetMachineOptionsSetRelocMode": "vpi",
    "TargetMachineOptionsSetCodeGenOptLevel": "vpi",
    "TargetMachineOptionsSetCodeModel": "vpi",
    "CreateTargetMachineWithOptions": "ppsp",
    "TargetMachineEmitToMemoryBuffer": "ippipp",
    "CreatePassBuilderOptions": "p",
    "RunPasses": "ppspp",
    "RunPassesOnFunction": "ppspp",
    "GetFirstFunction": "pp",
    "GetNextFunction": "pp",
    "GetFirstGlobal": "pp",
    "GetNextGlobal": "pp",
    "GetFirstGlobalAlias": "pp",
    "GetNextGlobalAlias": "pp",
    "GetValueName2": "spp",
    "IsDeclaration": "ip",
    "GetLinkage": "ip",
    "SetLinkage": "vpi",
    "DeleteGlobal": "vp",
    "AddTargetDependentFunctionAttr": "vpss",
    "RemoveStringAttributeAtIndex": "vpisi",
    "GetStringAttributeAtIndex": "ppisi",
    "GetStringAttributeValue": "ppp",
    "GetEnumAttributeKindForName": "isz",
    "RemoveEnumAttributeAtIndex": "vpii",
    "GetEnumAttributeAtIndex": "ppii",
    "CreateEnumAttribute": "ppiz",
    "AddAttributeAtIndex": "vpip",
    "GetModuleContext": "pp",
    "GetUnnamedAddress": "ip",
    "ContextSetDiagnosticHandler": "vppp",
    "GetDiagInfoDescription": "pp",
    "GetDiagInfoSeverity": "ip",
    "GetFunctionCallConv": "ip",
    "GetOrInsertComdat": "pps",
    "SetComdat": "vpp",
    "StripModuleDebugInfo": "ip",
    "SetSourceFileName": "vpsz",
    "GetFirstNamedMetadata": "pp",
    "GetValueKind": "ip",
    "GetInstructionOpcode": "ip",
    "CloneModule": "pp",
    # Only in LLVM 10.
    "CreatePassManager": "p",
    "AddGlobalDCEPass": "vp",
    "RunPassManager": "ipp",
    "DisposePassManager": "vp",
    "AddTargetLibraryInfo": "vpp",
    "CreateFunctionPassManagerForModule": "pp",
    "InitializeFunctionPassManager": "ip",
    "RunFunctionPassManager": "ipp",
    "FinalizeFunctionPassManager": "ip",
    "PassManagerBuilderCreate": "p",
    "PassManagerBuilderSetOptLevel": "vpi",
    "PassManagerBuilderSetSizeLevel": "vpi",
    "PassManagerBuilderUseInlinerWithThreshold": "vpi",
    "PassManagerBuilderPopulateFunctionPassManager": "vpp",
    "PassManagerBuilderPopulateModulePassManager": "vpp",
    "PassManagerBuilderDispose": "vp",
}


class _Api:
    """`api.RunPasses` is LLVMRunPasses, with its types set."""

    def __getattr__(self, name: str) -> Any:
        function = getattr(library, "LLVM" + name)
        function.restype, *arguments = (_TYPES[code] for code in _SIGNATURES[name])
        function.argtypes = arguments
        setattr(self, name, function)
        return function


api = _Api()

for _architecture in ("X86", "AArch64", "ARM", "RISCV", "WebAssembly"):
    for _part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"):
        # A user's own build may leave out some targets.
        getattr(library, f"LLVMInitialize{_architecture}{_part}", lambda: None)()


def take_buffer(buffer: int | c_void_p) -> bytes:
    data = ctypes.string_at(api.GetBufferStart(buffer), api.GetBufferSize(buffer))
    api.DisposeMemoryBuffer(buffer)
    return data


def take_message(message: int | c_void_p) -> str:
    text = ctypes.string_at(message).decode(errors="replace")
    api.DisposeMessage(message)
    return text


def take_error(error: int) -> str:
    message = api.GetErrorMessage(error)
    text = ctypes.string_at(message).decode(errors="replace")
    api.DisposeErrorMessage(message)
    return text


# WebAssembly's back end writes a global option when it first meets a function. A reset must not undo that, and
# another target must not inherit it.
_WASM_OPTIONS = ("-min-jump-table-entries=2",)
_base_options: tuple[str, ...] = ()


def set_target_options(triple: str) -> None:
    _set_base_options(_WASM_OPTIONS if triple.startswith("wasm") else ())


def _set_base_options(options: tuple[str, ...]) -> None:
    global _base_options
    if options != _base_options:
        _base_options = options
        set_options()


@contextmanager
def add_base_options(options: tuple[str, ...]) -> Iterator[None]:
    """Within the block, `options` survive `set_options`."""
    previous = _base_options
    _set_base_options(previous + options)
    try:
        yield
    finally:
        _set_base_options(previous)


def set_options(options: tuple[str, ...] = ()) -> None:
    """Put LLVM's global options back to their defaults, then set these."""
    # llvm::cl::ResetAllOptionOccurrences. The C API can set an option but not unset it.
    library._ZN4llvm2cl25ResetAllOptionOccurrencesEv()
    # Code generation depends on the order of use lists, which bitcode drops unless asked.
    words = [word.encode() for word in ("rlcompopt", "-preserve-bc-uselistorder", *options, *_base_options)]
    # LLVMParseCommandLineOptions hides a wrong option. Given no stream for errors, what it wraps names it and exits.
    getattr(library, _PARSE_OPTIONS)(len(words), (c_char_p * len(words))(*words), *[None] * 6)


@contextmanager
def options_set(options: tuple[str, ...]) -> Iterator[None]:
    if options:
        set_options(options)
    try:
        yield
    finally:
        if options:
            set_options()
