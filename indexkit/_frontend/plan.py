"""The public description of an index's shapes."""

from dataclasses import dataclass

from .resolve import Resolved
from .subscripts import Shape


@dataclass(frozen=True)
class Plan:
    """The shapes that an index gives. Made by `plan`; an unknown extent is `None`.

    Attributes
    ----------
    broadcast_shape : tuple
        The shape that all advanced indices broadcast to; ``()`` if there are none.
    fancy_position : int
        The result axis where that block goes; 0 if the indices are separated, or there are none.
    final_shape : tuple
        The shape of the result.
    index_tensor_new_shape : tuple
        The block, padded with ones to the rank of the result.
    slice_shapes : tuple of tuples
        One shape for each other result axis, padded likewise.
    is_view : bool
        Whether `getitem` returns a view.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> p = ik.plan((2, 3, 4), np.s_[:, [0, 2], 1:])
    >>> p.index_tensor_new_shape, p.slice_shapes
    ((1, 2, 1), ((2, 1, 1), (1, 1, 3)))
    """

    broadcast_shape: Shape
    fancy_position: int
    final_shape: Shape
    index_tensor_new_shape: Shape
    slice_shapes: tuple[Shape, ...]
    is_view: bool


def plan_of(resolved: Resolved) -> Plan:
    final, start = resolved.final_shape, resolved.fancy_position
    block = range(start, start + len(resolved.broadcast_shape))

    def only(axes: range | tuple[int]) -> Shape:
        return tuple(extent if axis in axes else 1 for axis, extent in enumerate(final))

    others = tuple(only((axis,)) for axis in range(len(final)) if axis not in block)
    return Plan(resolved.broadcast_shape, start, final, only(block), others, resolved.is_view)
