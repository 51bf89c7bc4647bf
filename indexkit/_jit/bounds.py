"""Scalar functions that keep a position within its array."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import cgutils

from .._cpu.emit.lanes import Lanes
from .._frontend.resolve import out_of_bounds
from .._numerics.primitives import cast, select
from .arguments import Refusal
from .inlining import Single, every, word


def outside(index: Lanes, size: Lanes, wraps: Lanes) -> Lanes:
    """1 if mode "raise" refuses an index, else 0. With no branch, a check is vectorised."""
    place, lowest = cast(index, np.int64), _wrap(index, size, wraps)
    return ((place + lowest) | (size - 1 - place)) >> 63


def placed(pairs: Sequence[tuple[Lanes, Lanes]], wraps: Lanes, mode: str) -> tuple[Any, Lanes]:
    """The place that each index names along an axis of its size, and whether all have one."""

    def mended() -> list[Lanes]:
        places = [_mended(index, size, wraps, mode) for index, size in pairs]
        return [*places, every(list(map(_is_below, places, sizes)))]

    plain, sizes = [cast(index, np.int64) for index, _ in pairs], [size for _, size in pairs]
    is_plain = every(list(map(_is_below, plain, sizes)))
    # A branch spares the usual index any arithmetic. Clipping is too common to be foreseen.
    *places, inside = mended() if mode == "clip" else _unless(is_plain, [*plain, is_plain], mended)
    return tuple(places), inside


def _mended(index: Lanes, size: Lanes, wraps: Lanes, mode: str) -> Lanes:
    is_signed, place = index.number.kind == "i", cast(index, np.int64)
    if mode == "wrap":
        builder, divisor = place.parts[0].builder, select(size > 0, size, 1)
        divide = builder.srem if is_signed else builder.urem
        place = word(builder, divide(place.parts[0].value, divisor.parts[0].value))
    place += select(place < 0, size if mode == "wrap" else _wrap(index, size, wraps), 0)
    if mode == "clip":
        return select(_is_below(place, size), place, select((place < 0) & is_signed, 0, size - 1))
    return place


def _unless(condition: Lanes, usual: list[Lanes], rare: Callable[[], list[Lanes]]) -> list[Lanes]:
    builder = condition.parts[0].builder
    slots = [cgutils.alloca_once_value(builder, number.parts[0].value) for number in usual]
    with cgutils.if_unlikely(builder, (~condition).parts[0].value):
        for number, slot in zip(rare(), slots, strict=True):
            builder.store(number.parts[0].value, slot)
    pairs = zip(slots, usual, strict=True)
    return [Lanes((Single(builder, builder.load(slot)),), old.number) for slot, old in pairs]


def _wrap(index: Lanes, size: Lanes, wraps: Lanes) -> Lanes:
    """What is added to a negative index."""
    return select((wraps != 0) & (index.number.kind == "i"), size, 0)


def _is_below(place: Lanes, size: Lanes) -> Lanes:
    return place.view(np.uint64) < size.view(np.uint64)


def broadcasts(shape: Sequence[Lanes], target: Sequence[Lanes]) -> Any:
    """Any axes that it has before the target's must have length 1."""
    wanted = [*[1] * len(shape), *target][len(target) :]
    return every([(own == 1) | (own == n) for own, n in zip(shape, wanted, strict=True)])


class OutOfBounds(Refusal):
    """It gets each index of an entry, its axis and size, `wraps` and "raise"."""

    @staticmethod
    def error(report: Any, if_negative: str = "") -> Any:  # type: ignore[override]
        for index, axis, size, wraps, raises in report:
            if not size or (raises and not -size * bool(wraps) <= index < size):
                return IndexError(f"{out_of_bounds(index, axis, size)}{if_negative * (index < 0)}")
