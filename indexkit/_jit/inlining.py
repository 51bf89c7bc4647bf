"""Scalar functions as the steps of a Numba loop.

Such a function runs when its caller compiles, and leaves machine code there. So it can loop over
tuples of any types, and costs little compile time. Its numbers are `Lanes`, its arrays `Elements`.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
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
from .._numerics.number import INT64, Number
from .._numerics.primitives import select
from .._private import private_api
from .version import Stamp

with private_api("numba", "work inside @njit"):
    from numba.core.registry import cpu_target
    from numba.np.arrayobj import _empty_nd_impl, populate_array

# Scratch of so many elements is on the stack, since an allocation would double a small call's time.
_STACK_ELEMENTS = 128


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
        self.dtype, sizes = as_dtype(kind.dtype), types.UniTuple(types.int64, kind.ndim)
        self.shape = _traced(context, builder, sizes, self.fields.shape)
        self.strides = _traced(context, builder, sizes, self.fields.strides)

    def __getitem__(self, position: Sequence[Any]) -> Any:
        return self._load(self._at(position))

    def __setitem__(self, position: Sequence[Any], item: Any) -> None:
        (value,) = self._values(converted(item, self.dtype) if isinstance(item, Lanes) else item)
        self.context.pack_value(self.builder, self.kind.dtype, value, self._at(position), align=1)

    def broadcast(self, position: Sequence[Lanes]) -> list[Lanes]:
        """Its own position, for one in a shape to which it broadcasts."""
        own = [*[0] * len(self.shape), *position][len(position) :]
        return [select(n == 1, n - n, k) for n, k in zip(self.shape, own, strict=True)]

    def stretched(self, position: Sequence[Lanes]) -> Any:
        """The element there, by strides of 0. It is the faster where a loop is not vectorised."""
        pointer = self.fields.data
        for n, stride, k in zip(self.shape[::-1], self.strides[::-1], position[::-1], strict=False):
            (offset,) = self._values(select(n == 1, 0, stride) * k)
            pointer = cgutils.pointer_add(self.builder, pointer, offset)
        return self._load(pointer)

    def assign(self, source: Any) -> None:
        """Take a number, or the elements of an array of the same shape."""
        for position in each(self.shape):
            self[position] = source[position] if isinstance(source, Elements) else source

    def reduce(self, step: Callable[[Lanes, Lanes], Lanes], start: int = 0) -> Lanes:
        cell = self.scratch((), np.dtype(np.int64))
        cell[()] = start
        for position in each(self.shape):
            cell[()] = step(cell[()], self[position])
        return cell[()]

    def new(self, shape: Sequence[Any], dtype: np.dtype) -> "Elements":
        kind = types.Array(from_dtype(dtype), len(shape), "C")
        made = _empty_nd_impl(self.context, self.builder, kind, self._values(*shape))
        return Elements(self.context, self.builder, kind, made._getvalue())

    def scratch(self, shape: Sequence[Any], dtype: np.dtype, spare: Any = None) -> "Elements":
        """As `new`, until the compiled function returns.

        `spare` is an array whose memory it may take instead, and the condition for that.
        """
        context, builder, extents = self.context, self.builder, self._values(*shape)
        kind = types.Array(from_dtype(dtype), len(shape), "C")
        room = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), _STACK_ELEMENTS)
        steps = [word(builder, I64(dtype.itemsize))]
        for extent in shape[::-1]:
            steps.insert(0, steps[0] * extent)
        # With each factor tested, no product can have overflowed.
        sizes = [*steps, *[word(builder, extent) for extent in extents]]
        fits = every([size.view(np.uint64) <= _STACK_ELEMENTS * dtype.itemsize for size in sizes])
        if spare:
            room = builder.select(*self._values(spare[1]), spare[0].fields.data, room)
            fits |= spare[1]
        made = context.make_array(kind)(context, builder)
        populate_array(made, room, extents, self._values(*steps[1:]), dtype.itemsize, None)
        with builder.if_then(*self._values(~fits)):
            made._setvalue(self.new(shape, dtype).value)
        return Elements(context, builder, kind, made._getvalue())

    def borrowed(self) -> "Elements":
        """A view that counts no reference. It must be of an argument, which the caller holds."""
        view = self.context.make_array(self.kind)(self.context, self.builder, self.value)
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return Elements(self.context, self.builder, self.kind, view._getvalue())

    def copied_if(self, condition: Lanes) -> "Elements":
        """A copy, or else a borrowed view."""
        kind, result = self.kind, self.borrowed().fields
        signature = kind.copy(layout=kind.layout.replace("A", "C"))(kind)
        with cgutils.if_unlikely(self.builder, *self._values(condition)):
            copy = self.context.get_function("array.copy", signature)
            result._setvalue(copy(self.builder, [self.value]))
        return Elements(self.context, self.builder, kind, result._getvalue())

    def span(self) -> tuple[Lanes, Lanes]:
        """The lowest address, and the one past the highest."""
        low = word(self.builder, self.builder.ptrtoint(self.fields.data, I64))
        high = low + self.dtype.itemsize
        for extent, stride in zip(self.shape, self.strides, strict=True):
            reach = (extent - 1) * stride
            low, high = low + select(reach < 0, reach, 0), high + select(reach > 0, reach, 0)
        return low, high

    def _values(self, *items: Any) -> list[Value]:
        return [_compiled(self.context, self.builder, item)[1] for item in items]

    def _load(self, pointer: Value) -> Any:
        item = self.context.unpack_value(self.builder, self.kind.dtype, pointer, align=1)
        return _traced(self.context, self.builder, self.kind.dtype, item)

    def _at(self, position: Sequence[Any]) -> Value:
        indices = self._values(*position)
        return cgutils.get_item_pointer(self.context, self.builder, self.kind, self.fields, indices)


def each(shape: Sequence[Lanes]) -> Iterator[tuple[Lanes, ...]]:
    """As `np.ndindex`, but as nested loops, which LLVM can vectorise."""
    builder = shape[0].parts[0].builder if shape else None
    with cgutils.loop_nest(builder, [extent.parts[0].value for extent in shape], I64) as position:
        yield tuple([word(builder, k) for k in position])


def every(conditions: Sequence[Any]) -> Any:
    return functools.reduce(operator.and_, conditions) if conditions else True


def word(builder: Builder, value: Value) -> Lanes:
    return Lanes((Single(builder, value),), INT64)


def converted(item: Lanes, dtype: np.dtype) -> Lanes:
    return converter(item.number, Number.of(dtype))(item)


def holds(dtype: np.dtype, item: Lanes) -> Lanes:
    """Whether a dtype has this very number."""
    both = np.result_type(dtype, item.number.name)
    return converted(converted(item, dtype), both) == converted(item, both)


def _traced(context: Context, builder: Builder, kind: types.Type, value: Value) -> Any:
    """A value of Numba's, as a scalar function sees it. One of another kind can only be copied."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return tuple([_traced(context, builder, *item) for item in items])
    if isinstance(kind, types.Array):
        return Elements(context, builder, kind, value)
    if isinstance(kind, types.Number | types.Boolean):
        number = Number.of(as_dtype(types.unliteral(kind)))
        parts = cgutils.unpack_tuple(builder, value, 2) if number.kind == "c" else [value]
        return Lanes(tuple([Single(builder, part) for part in parts]), number)
    return None if kind == types.none else SimpleNamespace(kind=kind, value=value)


def _compiled(context: Context, builder: Builder, found: Any) -> tuple[types.Type, Value]:
    """The reverse of `_traced`. It takes constants too."""
    if isinstance(found, tuple | list):
        items = [_compiled(context, builder, item) for item in found]
        kind = types.Tuple([kind for kind, _ in items])
        return kind, context.make_tuple(builder, kind, [value for _, value in items])
    if isinstance(found, Lanes):
        kind, parts = from_dtype(np.dtype(found.number.name)), [part.value for part in found.parts]
        return kind, cgutils.pack_struct(builder, parts) if len(parts) > 1 else parts[0]
    if isinstance(found, Elements | SimpleNamespace):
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
        builder, value = ir.IRBuilder(trial.append_basic_block()), context.get_constant_null(given)
        with context.push_code_library(library):
            return emit(context, builder, given, value)[0](given), codegen

    typer.__name__ = function.__name__
    return intrinsic(typer)


def each_array(function: Callable[[Elements], Elements], operand: Any) -> Any:
    if isinstance(operand, tuple):
        return [each_array(function, item) for item in operand]
    return function(operand) if isinstance(operand, Elements) else operand


# Called before any branch, it lets Numba drop its counts of the references to these arguments.
borrowed = inlined(lambda *operands: each_array(Elements.borrowed, operands))
assign = inlined(Elements.assign)
size_of = inlined(lambda shape: math.prod(shape[1:], start=shape[0]) if shape else 1)
shape_of = inlined(lambda operand: getattr(operand, "shape", ()))
