"""Broadcasting of index shapes whose extents may be unknown."""

from collections.abc import Sequence

from .subscripts import Extent, Shape


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    if len(shapes) == 1:
        return shapes[0]
    rank = max(map(len, shapes), default=0)
    result: list[Extent] = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            so_far = result[axis]
            if extent == 1 or extent == so_far:
                continue
            if so_far == 1 or so_far is None:
                result[axis] = extent
            elif extent is not None:
                raise IndexError(
                    "shape mismatch: indexing arrays could not be broadcast together with shapes "
                    + " ".join(map(str, shapes))
                )
    return tuple(result)
