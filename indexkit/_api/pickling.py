"""A Selection's pickle. It is a stored format: a call of `indexkit.prepare` on NumPy arrays."""

import copyreg
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays.buffer import Ints
from .._frontend.resolve import resolve
from .._frontend.subscripts import Indices
from .._ops.index import Selection
from .shapes import prepare

Call = tuple[Callable[..., object], tuple[object, ...]]


def register() -> None:
    # Pickle stores this name, and private modules may move.
    prepare.__module__ = __name__.rsplit(".", 2)[0]
    copyreg.pickle(Selection, _as_call)  # type: ignore[arg-type]


class _Broadcast(NamedTuple):
    """Opens as a broadcast array, which NumPy's own pickle would write out in full."""

    compact: np.ndarray
    shape: Ints

    def __reduce__(self) -> Call:
        return np.broadcast_to, (self.compact, self.shape)


def _as_call(selection: Selection) -> Call:
    shape, index, bounds = selection._shape, selection._index, selection._bounds
    resolved = resolve(shape, index.subscripts)
    arrays: list[object] = []
    for array, (subscript, axis) in zip(index.arrays, resolved.advanced, strict=True):
        stored = np.array(array.library.download(array.compact()))
        if isinstance(subscript, Indices):
            if 0 in resolved.broadcast_shape and array.shape:
                stored[...] = 0  # unused, so `prepare` may have left some of it unwritten
            else:
                stored[stored < 0] = shape[axis]  # a dropped entry, whether negatives wrap or not
                if selection._wraps:  # segment calls must go on refusing it
                    stored[stored < shape[axis]] -= shape[axis]
        arrays.append(stored if stored.shape == array.shape else _Broadcast(stored, array.shape))
    options = {"mode": bounds.mode, "wrap_negative_indices": bounds.wrap_negative}
    return partial(prepare, **options), (shape, tuple(index.items(arrays)))  # type: ignore[arg-type]
