"""Python functions that numba translates once, and that later workers run without it. Workers only.

numba would treble a worker's start and its memory, and every fork copies the map of that memory.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from rlcompopt.compilers.llvm.capi import IS_LLVM_10

# isort: split
import numpy as np
import xxhash

from rlcompopt import paths
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.storage import write_atomic

ENTRY = "rlcompopt_entry"
# The type and the dimensions of an array, or None for an integer.
Kind = tuple[str, int] | None
_SOURCES = Path(__file__).parents[1]
_DIGEST_BYTES = 16
# Gives an array's address sooner than numpy does, and refuses one that is not contiguous.
_START = ctypes.c_char * 0
# The addresses of the functions that translated code may call.
externals: dict[str, int] = {}


class Deferred:
    """Stands for what the function of this name in `translation` makes, which numba asks for when it meets one."""

    def __init__(self, maker: str, *arguments: Any) -> None:
        self._maker, self._arguments = maker, arguments

    @cached_property
    def _numba_type_(self) -> Any:
        from rlcompopt.compilers.llvm import translation

        return getattr(translation, self._maker)(*self._arguments)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("only a compiled function can call this")


class Compiled(Deferred):
    """It can neither allocate nor raise.

    Python may call it with an integer and then more integers or contiguous arrays, and gets an integer back.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__("python_function", function)
        self._function = function
        self._entry = cache(self._load)

    def __call__(self, *arguments: Any) -> Any:
        return self.given(*arguments[1:])(arguments[0])

    def given(self, *others: Any) -> Callable[[int], int]:
        """A quicker call for when only the first argument changes."""
        kinds: list[Kind] = []
        words: list[int] = []
        for value in others:
            is_array = isinstance(value, np.ndarray)
            kinds.append((value.dtype.char, value.ndim) if is_array else None)
            words += (ctypes.addressof(_START.from_buffer(value)), *value.shape) if is_array else (value,)
        call: Any = partial(self._entry(tuple(kinds)), (ctypes.c_int64 * len(words))(*words))
        call.arrays = others  # which the words point into
        return call

    def _load(self, kinds: tuple[Kind, ...]) -> Callable[..., int]:
        import llvmlite.binding as llvm

        for symbol, address in externals.items():
            llvm.add_symbol(symbol, address)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(self._object(kinds)))
        engine.finalize_object()
        entry: Any = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(
            engine.get_function_address(ENTRY)
        )
        entry.engine = engine  # which owns the code
        return entry

    def _object(self, kinds: tuple[Kind, ...]) -> bytes:
        code = self._function.__code__
        about = f"{code.co_qualname} {kinds} {_sources()} {IS_LLVM_10} {os.uname().machine}"
        name = xxhash.xxh3_128_hexdigest(about.encode() + Path(code.co_filename).read_bytes()) + ".o"
        for folder in _folders():
            with suppress(OSError):
                if whole := _unsealed((folder / name).read_bytes()):
                    return whole
        answer = self._translate_in_child(kinds)
        if not (whole := _unsealed(answer)):
            raise CompilerFailure(f"cannot translate {code.co_qualname}: {answer.decode(errors='replace')}")
        for folder in _folders():
            with suppress(OSError):  # with no folder to write to, every start translates
                write_atomic(folder / name, answer)
                break
        return whole

    def _translate_in_child(self, kinds: tuple[Kind, ...]) -> bytes:
        """The object behind its digest, or what went wrong."""
        reading, writing = os.pipe()
        if not os.fork():
            try:
                from rlcompopt.compilers.llvm.translation import translate

                made = translate(self, kinds)
                os.write(writing, xxhash.xxh3_128_digest(made) + made)
            except Exception as error:
                os.write(writing, str(error).encode())
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as answer:
            return answer.read()


def _folders() -> Iterator[Path]:
    yield _SOURCES / "__pycache__"
    with suppress(InputError):  # there is no home folder
        yield paths.cache("readers")


def _unsealed(sealed: bytes) -> bytes:
    """Empty unless it is whole."""
    digest, contents = sealed[:_DIGEST_BYTES], sealed[_DIGEST_BYTES:]
    return contents if xxhash.xxh3_128_digest(contents) == digest else b""


@cache
def _sources() -> str:
    """Translated code holds the functions and constants that it takes from other files."""
    return xxhash.xxh3_128_hexdigest(b"".join(map(Path.read_bytes, sorted(_SOURCES.glob("**/*.py")))))


def target_machine() -> Any:
    """For any processor of this architecture, as machines may share the folder."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True)
