"""Scalar functions as the steps of a Numba loop.

Such a function runs when its caller compiles, and leaves straight code. So it can loop over tuples
of any types, and costs almost no compile time. Its numbers are `Lanes`, and its arrays `Elements`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype, from_dtype

from .._cpu.emit.intrinsics import Context, Intrinsic, Signature
from .._cpu.emit.lanes import Lanes
from .._cpu.emit.vectors import I64, Builder, Type, Value, Vector, call_llvm
from .._numerics.convert import converter
from .._numerics.number import Number
from .._private import private_api
from .version import Stamp

with private_api("numba", "work inside @njit"):
    from numba.core.registry import cpu_target


class Single(Vector):
    """One number in a plain register. LLVM does not vectorise a loop over vectors of one."""

    lanes = 2  # as it may become, so `seldom` must not branch

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value, self.element = builder, value, value.type
        self.is_float = not isinstance(self.element, ir.IntType)

    def cast(self, instruction: str, element: Type) -> Vector:
        return self._new(getattr(self.builder, instruction)(self.value, element))

    def like(self, other: Vector | float) -> Vector:
        return other if isinstance(other, Vector) else self._new(self.element(other))

    def llvm(self, name: str, *others: Vector) -> Vector:
        name, values = name.format(self.element.intrinsic_name), [v.value for v in (self, *others)]
        return self._new(call_llvm(self.builder, name, self.element, *values))

    def _new(self, value: Value) -> Vector:
        return Single(self.builder, value)


class Elements:
    """An array. Nothing checks a position, which is a number for each axis."""

    def __init__(self, context: Context, builder: Builder, kind: types.Array, value: Value) -> None:
        self.context, self.builder, self.kind, self.value = context, builder, kind, value
        self.fields = context.make_array(kind)(context, builder, value)
        self.shape, self.strides = map(self._numbers, (self.fields.shape, self.fields.strides))
        self.dtype = as_dtype(kind.dtype)

    def __getitem__(self, position: Sequence[Any]) -> Any:
        return self._load(self._at(position))

    def __setitem__(self, position: Sequence[Any], item: Any) -> None:
        value = _compiled(self.context, self.builder, item)[1]
        self.context.pack_value(self.builder, self.kind.dtype, value, self._at(position), align=1)

    def broadcast(self, position: Sequence[Lanes], along_row: bool = False) -> Any:
        """The element at a position in a shape to which this one broadcasts.

        Along a row, LLVM makes a loop for each kind of last axis, so that it can vectorise them.
        """
        own, start = [*[0] * len(self.shape), *position][len(position) :], [0] * len(self.shape)
        if along_row and own:
            start[-1], own[-1] = (self.shape[-1] != 1).select(own[-1], 0), 0
        pointer = self._at(start)
        for extent, stride, k in zip(self.shape, self.strides, own, strict=True):
            offset = (extent != 1).select(stride, 0) * k
            pointer = cgutils.pointer_add(self.builder, pointer, offset.parts[0].value)
        return self._load(pointer)

    def passed_to(self, function: Callable[..., Any], *others: Any) -> Any:
        """Call a function that Numba compiles."""
        context, builder = self.context, self.builder
        kinds, values = zip(*[_compiled(context, builder, a) for a in (self, *others)], strict=True)
        callee = context.typing_context.resolve_value_type(function)
        signature = callee.get_call_type(context.typing_context, kinds, {})
        result = context.get_function(callee, signature)(builder, values)
        return _traced(context, builder, signature.return_type, result)

    def span(self) -> tuple[Lanes, Lanes]:
        """The lowest address, and the one past the highest."""
        low = self._numbers(self.builder.ptrtoint(self.fields.data, I64), types.int64)
        high = low + self.dtype.itemsize
        for extent, stride in zip(self.shape, self.strides, strict=True):
            reach = (extent - 1) * stride
            low, high = low + (reach < 0).select(reach, 0), high + (reach > 0).select(reach, 0)
        return low, high

    def borrowed(self) -> "Elements":
        """A view that counts no reference. It must be of an argument, which the caller holds."""
        view = self.context.make_array(self.kind)(self.context, self.builder, self.value)
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return Elements(self.context, self.builder, self.kind, view._getvalue())

    def copied_if(self, condition: Lanes) -> "Elements":
        """A copy, or else a borrowed view."""
        kind, result = self.kind, self.borrowed().fields
        signature = kind.copy(layout=kind.layout.replace("A", "C"))(kind)
        with cgutils.if_unlikely(self.builder, condition.parts[0].value):
            copy = self.context.get_function("array.copy", signature)
            result._setvalue(copy(self.builder, [self.value]))
        return Elements(self.context, self.builder, kind, result._getvalue())

    def _numbers(self, value: Value, kind: types.Type = None) -> Any:
        kind = kind or types.UniTuple(types.int64, self.kind.ndim)
        return _traced(self.context, self.builder, kind, value)

    def _load(self, pointer: Value) -> Any:
        item = self.context.unpack_value(self.builder, self.kind.dtype, pointer, align=1)
        return _traced(self.context, self.builder, self.kind.dtype, item)

    def _at(self, position: Sequence[Any]) -> Value:
        indices = [_compiled(self.context, self.builder, k)[1] for k in position]
        return cgutils.get_item_pointer(self.context, self.builder, self.kind, self.fields, indices)


def _traced(context: Context, builder: Builder, kind: types.Type, value: Value) -> Any:
    """A value of Numba's, as a scalar function sees it. Any other can only be passed on."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return tuple(_traced(context, builder, *item) for item in items)
    if isinstance(kind, types.Array):
        return Elements(context, builder, kind, value)
    if isinstance(kind, types.Number | types.Boolean):
        number = Number.of(as_dtype(types.unliteral(kind)))
        parts = cgutils.unpack_tuple(builder, value, 2) if number.kind == "c" else [value]
        return Lanes(tuple(Single(builder, part) for part in parts), number)
    return None if kind == types.none else _Opaque(kind, value)


class _Opaque:
    def __init__(self, kind: types.Type, value: Value) -> None:
        self.kind, self.value = kind, value


def _compiled(context: Context, builder: Builder, found: Any) -> tuple[types.Type, Value]:
    """The reverse of `_traced`. A constant becomes a number too."""
    if isinstance(found, tuple | list):
        items = [_compiled(context, builder, item) for item in found]
        kind = types.Tuple([kind for kind, _ in items])
        return kind, context.make_tuple(builder, kind, [value for _, value in items])
    if isinstance(found, Lanes):
        kind, parts = from_dtype(np.dtype(found.number.name)), [part.value for part in found.parts]
        return kind, cgutils.pack_struct(builder, parts) if len(parts) > 1 else parts[0]
    if isinstance(found, Elements | _Opaque):
        return found.kind, found.value
    kind = types.none if found is None else from_dtype(np.asarray(found).dtype)
    return kind, context.get_constant_generic(builder, kind, found)


def inlined(function: Callable[..., Any]) -> Intrinsic:
    """Let compiled code call a scalar function. An array that it returns is borrowed or new."""

    def emit(context: Context, builder: Builder, given: types.Type, value: Value) -> Any:
        return _compiled(context, builder, function(*_traced(context, builder, given, value)))

    def codegen(context: Context, builder: Builder, signature: Signature, values: Any) -> Value:
        context.environment.consts.append(Stamp())
        return emit(context, builder, signature.args[0], values[0])[1]

    def typer(typingctx: Context, *arguments: types.Type) -> Any:
        """It finds the result's type by a run whose code is thrown away."""
        given = types.StarArgTuple.from_types(arguments)
        context = cpu_target.target_context.subtarget(enable_nrt=True)
        library = context.codegen().create_library("trial")
        layout = context.call_conv.get_function_type(types.none, [])
        trial = ir.Function(library.create_ir_module("trial"), layout, "trial")
        builder = ir.IRBuilder(trial.append_basic_block())
        with context.push_code_library(library):
            value = context.get_value_type(given)(ir.Undefined)
            return emit(context, builder, given, value)[0](given), codegen

    typer.__name__ = function.__name__
    return intrinsic(typer)


def converted(item: Lanes, dtype: np.dtype) -> Lanes:
    return converter(item.number, Number.of(dtype))(item)


# To serve any rank, and still be vectorised, a loop over a shape is `np.ndindex` over all but its
# last axis, around a `range`. These give the two bounds, and then the position.
split = inlined(lambda shape: (shape[:-1], shape[-1] if shape else 1))
join = inlined(lambda shape, outer, last: (*outer, last)[: len(shape)])
