"""A parsed index with its data, and the prepared form of one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from .._arrays.buffer import Buffer, IndexLike, Ints
from .._arrays.libraries import describe
from .._frontend.parse import parse
from .._frontend.subscripts import INTEGER, Indices, Mask, Slice, Subscript
from .._lowering.bounds import DEFAULT, as_bounds
from .._lowering.problem import Bounds


@dataclass(eq=False, slots=True)
class Index:
    subscripts: tuple[Subscript, ...]
    integers: list[int]
    arrays: list[Buffer]
    bounds: Bounds
    # Only a prepared index has one: its arrays never change, so work on them can be kept.
    memo: dict[Any, Any] | None = None

    def items(self, arrays: Iterable[Any]) -> list[Any]:
        """As it stands between brackets, with these in the place of its arrays."""
        integers, arrays = iter(self.integers), iter(arrays)
        items = []
        for subscript in self.subscripts:
            if isinstance(subscript, Indices | Mask):
                items.append(next(arrays))
            elif isinstance(subscript, Slice):
                items.append(slice(*subscript))
            else:
                items.append(next(integers) if subscript is INTEGER else subscript)
        return items


def index_of(array: Buffer, bounds: Bounds, memo: dict[Any, Any] | None = None) -> Index:
    """One integer array, on the first axis."""
    return Index((Indices(array.shape),), [], [array], bounds, memo)


class Selection:
    """An index that has been checked and copied once, for arrays of one shape. Made by `prepare`.

    Pass it as `index` or `segment_ids` to any call. Threads may share it, and it can be pickled.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> rows = ik.prepare((4, 3), [3, 0, 3])
    >>> rows
    Selection(shape=(4, 3), device='cpu')
    >>> ik.accumulate(np.zeros((4, 3), int), rows, 1)[:, 0]
    array([1, 0, 0, 2])
    """

    __slots__ = ("__weakref__", "_bounds", "_device", "_index", "_shape", "_tensors", "_wraps")

    def __init__(
        self, shape: Ints, device: str | None, index: Index, bounds: Bounds, wraps: bool = False
    ) -> None:
        self._shape = shape
        self._device = device  # None if the index has no arrays
        self._index = index
        self._bounds = bounds  # as given to `prepare`; the copy has them applied
        self._wraps = wraps  # whether a negative entry was counted from the end
        self._tensors: list[Any] | None = None  # the arrays, as torch sees them

    def __repr__(self) -> str:
        return f"Selection(shape={self._shape}, device={self._device!r})"

    def __copy__(self) -> "Selection":
        return self

    def __deepcopy__(self, memo: object) -> "Selection":
        return self


# Live Selections, by the address of their first array. An operator of torch's is handed only the
# arrays, and finds here the work that was kept on them.
PREPARED: WeakValueDictionary[int, Selection] = WeakValueDictionary()


def as_index(
    index: IndexLike,
    shape: Ints,
    device: str | None,
    mode: str = "raise",
    wrap_negative_indices: bool = True,
) -> Index:
    """Parse a user's index for an array of this shape and device (`None` for any device)."""
    bounds = as_bounds(mode, wrap_negative_indices)
    if type(index) is not Selection:
        return Index(*parse(index, describe), bounds)
    if shape != index._shape:
        raise ValueError(f"this Selection was prepared for shape {index._shape}, not {shape}")
    if device != index._device and device is not None and index._device is not None:
        raise ValueError(f"this Selection is on {index._device}, but the array is on {device}")
    if bounds is not DEFAULT and bounds != index._bounds:
        raise ValueError("a Selection keeps its own bounds arguments; give them to `prepare`")
    return index._index


def selection_of(shape: Ints, index: Index) -> Selection:
    """Wrap an index that is already parsed. Unlike `prepare`, this checks and copies nothing."""
    return Selection(shape, None, index, index.bounds)
