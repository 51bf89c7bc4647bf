"""From a user's compiled function to a kernel, and back with an error.

Linking kernels into that function would have LLVM compile them again, for seconds. It asks Python
for an address instead, once in each process.

Users' cached functions outlive a release, and then call the next one. So these must not change:
the names and arguments of `setup_address` and `Refusal`, the strings that `kernel` is given, the
layout of an operand, the operands of each request, and how a kernel is called.
"""

from array import array
from collections.abc import Iterator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from .._cpu.emit.intrinsics import Context, Signature, emit_call, emit_on_stack
from .._cpu.emit.vectors import I64, Builder
from .operands import Kind
from .refusals import REPORT_WORDS, error_for

_setups: dict[Any, array] = {}


def setup_address(module: str, request: tuple[str, ...], kinds: tuple[Kind, ...]) -> int:
    """The address of words that start with a kernel's: `kernel(setup, operands, report)`."""
    key = module, request, kinds
    if key not in _setups:
        from .segment import kernel as segment_kernel

        setup = {"segment_kernel": segment_kernel}[module].setup
        words = setup(*request, *kinds)
        _setups.setdefault(key, array("q", words))
    return _setups[key].buffer_info()[0]


class Refusal(Exception):
    """Compiled code raises this with a report's numbers, and the user gets the ordinary error.

    Formatting a message there would take seconds to compile.
    """

    def __new__(cls, *report: int) -> Any:
        return error_for(*report)


def kernel(module: str, *request: str, results: int = 0) -> Any:
    """An intrinsic that runs a request on arrays and numbers, or on tuples of them.

    It gives the report, whose first word is 0 if all went well, and then the `results`.
    """

    def codegen(context: Context, builder: Builder, signature: Signature, arguments: Any) -> Any:
        operands = list(_flatten(builder, signature.args[0], arguments[0]))
        kinds = tuple([_kind_of(operand) for operand, _ in operands])
        find = partial(setup_address, module, request, kinds)
        try:
            find()
        except TypeError as error:
            raise TypingError(str(error)) from None
        setup = _remembered(context, builder, find)
        table = emit_on_stack(
            builder, [_describe(context, builder, *operand) for operand in operands]
        )
        report = emit_on_stack(builder, [I64(0)] * signature.return_type.count)
        address = builder.load(builder.inttoptr(setup, I64.as_pointer()))
        emit_call(context, builder, address, setup, table, report)
        report_type = context.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(report, report_type.as_pointer()))

    @intrinsic
    def run(typingctx: Context, *operands: Any) -> Any:
        given = types.StarArgTuple.from_types(operands)
        return types.UniTuple(types.int64, REPORT_WORDS + results)(given), codegen

    return run


def _flatten(builder: Builder, given: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(given, types.BaseTuple):
        for item in zip(given, cgutils.unpack_tuple(builder, value), strict=True):
            yield from _flatten(builder, *item)
    else:
        yield given, value


def _kind_of(operand: Any) -> Kind:
    if isinstance(operand, types.Array):
        return as_dtype(operand.dtype), operand.ndim
    return as_dtype(types.unliteral(operand)), 0


def _describe(context: Context, builder: Builder, operand: Any, value: Any) -> Any:
    """The address of an operand's words: see `operands`. A number is a 0-d array."""
    dtype, rank = _kind_of(operand)
    dimensions = []
    if isinstance(operand, types.Array):
        fields = context.make_array(operand)(context, builder, value)
        data = fields.data
        for axis in range(rank):
            dimensions += [builder.extract_value(f, axis) for f in (fields.shape, fields.strides)]
    else:
        data = cgutils.alloca_once_value(
            builder, context.get_value_as_data(builder, operand, value)
        )
    unsigned = int(dtype.kind == "u")
    header = [builder.ptrtoint(data, I64), I64(rank), I64(dtype.itemsize), I64(unsigned)]
    return emit_on_stack(builder, header + (dimensions or [I64(1), I64(0)]))


def _remembered(context: Context, builder: Builder, find: Any) -> Any:
    """The non-zero integer that `find()` gives. Only the first use takes the GIL."""
    slot = ir.GlobalVariable(builder.module, I64, builder.module.get_unique_name("indexkit.setup"))
    slot.linkage, slot.initializer = "internal", I64(0)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()

        def checked(result: Any) -> Any:
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                python.gil_release(gil)
                context.call_conv.return_exc(builder)
            return result

        function = checked(python.unserialize(python.serialize_object(find)))
        found = checked(python.call_function_objargs(function, []))
        builder.store(python.long_as_longlong(found), slot)
        python.decref(found)
        python.decref(function)
        python.gil_release(gil)
    return builder.load(slot)
