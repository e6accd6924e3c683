"""From a Python function to an object file, by numba. Only in a process that a worker forks for this."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, islice
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from rlcompopt.compilers.llvm.machine_code import ENTRY, Compiled, Kind, target_machine

_TYPES = {"p": types.int64, "i": types.int32}
# Reference counts and checks for division by zero would need numba's runtime.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


@cache  # which also keeps it alive, as numba's types do not
def _jitted(function: Callable[..., Any]) -> Any:
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


class _Function(types.Dispatcher):
    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        """Or numba would translate the function again for every constant that it is called with."""
        return super().get_call_type(context, tuple(map(types.unliteral, arguments)), keywords)


register_model(_Function)(models.OpaqueModel)


def python_function(function: Callable[..., Any]) -> Any:
    return _Function(_jitted(function))


def c_function(symbol: str, signature: str) -> Any:
    result, *arguments = (_TYPES[code] for code in signature)
    return types.ExternalFunction(symbol, result(*arguments))


def memory_read(bits: int) -> Any:
    """An unsigned integer at an address."""

    @intrinsic
    def read(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer())
            return builder.zext(builder.load(pointer), ir.IntType(64))

        return types.int64(types.int64), generate

    return python_function(lambda address: read(address))


def prefetch() -> Any:
    """Start to bring an address into the cache. Any address will do."""

    @intrinsic
    def hint(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer, number = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), ir.IntType(32)
            shape = ir.FunctionType(ir.VoidType(), [pointer.type, number, number, number])
            # For reading, into every level, as data.
            builder.call(
                builder.module.declare_intrinsic("llvm.prefetch.p0", (), shape), [pointer, *map(number, (0, 3, 1))]
            )
            return context.get_dummy_value()

        return types.void(types.int64), generate

    return python_function(lambda address: hint(address))


def _array(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """numba's own `carray` needs its runtime."""
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    data, shape = builder.inttoptr(next(words), element.as_pointer()), list(islice(words, kind.ndim))
    strides = [context.get_constant(types.intp, context.get_abi_sizeof(element))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def _entry(function: Compiled, kinds: tuple[Kind, ...]) -> Any:
    """A C function of the words that `Compiled.given` lays out, and of the first argument."""
    given = types.CPointer(types.int64), types.int64
    others = [types.Array(numba.from_dtype(np.dtype(each[0])), each[1], "C") if each else types.int64 for each in kinds]

    @intrinsic
    def unpack(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            words = (builder.load(builder.gep(arguments[0], [ir.IntType(64)(index)])) for index in count())
            values = [next(words) if each == types.int64 else _array(context, builder, each, words) for each in others]
            return context.make_tuple(builder, signature.return_type, values)

        return types.Tuple(others)(given[0]), generate

    call = _jitted(lambda words, first: function(first, *unpack(words)))
    call.compile(given)
    result = call.nopython_signatures[0].return_type
    if not isinstance(result, types.Integer | types.Boolean | types.NoneType):
        raise TypeError(f"a compiled function can give Python only an integer, not {result}; fill an array")
    signature = (types.void if result == types.none else types.int64)(*given)
    return numba.cfunc(signature, **_OPTIONS)(lambda words, first: call(words, first))


def translate(function: Compiled, kinds: tuple[Kind, ...]) -> bytes:
    entry = _entry(function, kinds)
    module, machine = llvm.parse_assembly(entry.inspect_llvm()), target_machine()
    # Once nothing else is exported, LLVM sees that no call fails, and drops numba's handling of errors.
    for value in (*module.functions, *module.global_variables):
        if value.name == entry.native_name:
            value.name = ENTRY
        elif not value.is_declaration:
            value.linkage = "internal"
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    if needed := [value.name for value in module.functions if value.name.startswith(("numba_", "NRT_"))]:
        raise TypeError(f"a compiled function must neither raise nor use numba's runtime, and this needs {needed}")
    return machine.emit_object(module)
