"""From an index to its place, by the bounds arguments."""

from typing import Any

import numpy as np
from numba.core import cgutils

from .._cpu.emit.lanes import Lanes
from .._frontend.resolve import out_of_bounds
from .._numerics.primitives import cast, select
from .inlining import Single


def is_outside(index: Lanes, size: Lanes, wraps: Lanes) -> Lanes:
    """Whether mode "raise" refuses an index. It has no branch, so that a check is vectorised."""
    place, lowest = cast(index, np.int64), _wrap(index, size, wraps)
    return ((place + lowest) | (size - 1 - place)) < 0


def placed(index: Lanes, size: Lanes, wraps: Lanes, mode: str) -> tuple[Lanes, Lanes]:
    """The place that an index names along an axis, and whether there is one."""
    is_signed, place = index.number.kind == "i", cast(index, np.int64)
    builder, wrap = place.parts[0].builder, _wrap(index, size, wraps)
    if mode == "clip":
        place += select(place < 0, wrap, 0)
        end = select((place < 0) & is_signed, 0, size - 1)
        return select(_is_below(place, size), place, end), size > 0
    # A branch spares the usual index any arithmetic.
    usual, mended, inside = builder.block, place, _is_below(place, size)
    with cgutils.if_unlikely(builder, builder.not_(inside.parts[0].value)):
        if mode == "wrap":
            operands = place.parts[0].value, select(size > 0, size, 1).parts[0].value
            rest = (builder.srem if is_signed else builder.urem)(*operands)
            mended, wrap = Lanes((Single(builder, rest),), place.number), size
        mended += select(mended < 0, wrap, 0)
        rare, is_mended = builder.block, _is_below(mended, size)

    def either(if_usual: Lanes, if_rare: Lanes) -> Lanes:
        joined = builder.phi(if_usual.parts[0].element)
        joined.add_incoming(if_usual.parts[0].value, usual)
        joined.add_incoming(if_rare.parts[0].value, rare)
        return Lanes((Single(builder, joined),), if_usual.number)

    return either(place, mended), either(inside, is_mended)


def _wrap(index: Lanes, size: Lanes, wraps: Lanes) -> Lanes:
    """What is added to a negative index."""
    return select((wraps != 0) & (index.number.kind == "i"), size, 0)


def _is_below(place: Lanes, size: Lanes) -> Lanes:
    return place.view(np.uint64) < size.view(np.uint64)


class OutOfBounds(Exception):
    """As `Refusal`, for an entry's indices, the axes' sizes, `wraps`, and whether modes raise."""

    def __new__(cls, report: Any) -> Any:
        indices, shape, wraps, raises = report
        for axis, (index, size) in enumerate(zip(indices, shape, strict=False)):
            if not size or (raises and not -size * bool(wraps) <= index < size):
                return out_of_bounds(index, axis, size)
