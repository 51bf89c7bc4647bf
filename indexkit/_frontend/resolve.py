"""Match subscripts to the axes of a shape: the result's shape and the fancy position."""

from collections.abc import Sequence
from typing import NamedTuple

from .broadcast import broadcast_shapes
from .subscripts import WHOLE_AXIS, Along, Extent, Indices, Integer, Mask, Shape, Slice, Subscript

MAX_DIMS = 64  # NumPy's limit


class Kept(NamedTuple):
    """A result axis that comes from a slice, or from `None` (then it has no `axis`)."""

    axis: int | None
    start: int
    step: int
    extent: Extent


class Resolved(NamedTuple):
    kept: tuple[Kept, ...]
    integer_axes: tuple[int, ...]
    # Each array subscript, with the first axis that it indexes.
    advanced: tuple[tuple[Indices | Mask | Along, int], ...]
    broadcast_shape: Shape
    fancy_position: int
    final_shape: Shape
    # No arrays and no booleans.
    is_basic: bool
    is_view: bool


def resolve(shape: Shape, subscripts: Sequence[Subscript]) -> Resolved:
    kept: list[Kept] = []
    integer_axes: list[int] = []
    advanced: list[tuple[Indices | Mask | Along, int]] = []
    shapes: list[Shape] = []
    # Blocks of neighbouring advanced subscripts. Integers count; an Ellipsis of no width separates.
    blocks = position = axis = 0
    in_block = False

    spare = _spare_axes(shape, subscripts)
    has_ellipsis = ... in subscripts
    for subscript in subscripts if has_ellipsis or not spare else (*subscripts, ...):
        was_in_block, in_block = in_block, False
        if subscript is None:
            kept.append(Kept(None, 0, 1, 1))
        elif subscript is ...:
            kept += [Kept(a, 0, 1, shape[a]) for a in range(axis, axis + spare)]
            axis += spare
        elif isinstance(subscript, Slice):
            kept.append(_sliced(subscript, axis, shape[axis]))
            axis += 1
        else:
            in_block = True
            if not was_in_block:
                blocks += 1
                position = len(kept)
            if isinstance(subscript, Integer):
                integer_axes.append(axis)
                axis += 1
            elif isinstance(subscript, bool):
                shapes.append((int(subscript),))
            else:
                advanced.append((subscript, axis))
                if isinstance(subscript, Mask):
                    _check_mask(subscript, shape, axis)
                    shapes.append((subscript.selected,))
                    axis += len(subscript.shape)
                else:
                    shapes.append(subscript.shape)
                    axis += 1

    block = broadcast_shapes(shapes)
    if blocks > 1 or not block:
        position = 0
    extents = tuple([k.extent for k in kept])
    final_shape = extents[:position] + block + extents[position:]
    if len(final_shape) > MAX_DIMS:
        raise IndexError(
            f"number of dimensions must be within [0, {MAX_DIMS}], "
            f"indexing result would have {len(final_shape)}"
        )
    arrays = sum(len(t.shape) or 1 if isinstance(t, Mask) else 1 for t, _ in advanced)
    arrays += len(shapes) - len(advanced)
    if len(shapes) > 1 and arrays + all(n == 1 for n in extents) > MAX_DIMS:
        raise IndexError(f"too many advanced (array) indices: NumPy allows no {arrays} here")
    is_view = not shapes and (has_ellipsis or bool(kept))
    return Resolved(
        tuple(kept),
        tuple(integer_axes),
        tuple(advanced),
        block,
        position,
        final_shape,
        not shapes,
        is_view,
    )


def out_of_bounds(value: int, axis: int, size: int) -> IndexError:
    return IndexError(f"index {value} is out of bounds for axis {axis} with size {size}")


def checked_integer(value: int, axis: int, size: int) -> int:
    """The position that a plain integer names."""
    if not -size <= value < size:
        raise out_of_bounds(value, axis, size)
    return value + size if value < 0 else value


def _spare_axes(shape: Shape, subscripts: Sequence[Subscript]) -> int:
    """How many axes no subscript names."""
    used = 0
    for subscript in subscripts:
        if isinstance(subscript, Mask):
            used += len(subscript.shape)
        elif not (subscript is None or subscript is ... or isinstance(subscript, bool)):
            used += 1
    if subscripts.count(...) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {used} were indexed"
        )
    return len(shape) - used


def _sliced(subscript: Slice, axis: int, size: Extent) -> Kept:
    if subscript is WHOLE_AXIS:
        return Kept(axis, 0, 1, size)
    if size is None:
        # A slice that is empty at every size where its bounds could matter is always empty.
        bounds = [abs(bound or 0) for bound in subscript[:2]]
        sizes = {n + 1 for n in (0, min(bounds), max(bounds), 2 * sum(bounds) + 1)}
        empty = all(_sliced(subscript, axis, n).extent == 0 for n in sizes)
        return Kept(axis, 0, 1, 0 if empty else None)
    start, stop, step = slice(*subscript).indices(size)
    extent = max(0, -((start - stop) // step))
    # Unused starts and steps are reset, so that no offset or stride can overflow.
    return Kept(axis, start if extent else 0, step if extent > 1 else 1, extent)


def _check_mask(mask: Mask, shape: Shape, first_axis: int) -> None:
    for axis, extent in enumerate(mask.shape, first_axis):
        size = shape[axis]
        if extent != size and extent is not None and size is not None:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{size} but size of corresponding boolean axis is {extent}"
            )
