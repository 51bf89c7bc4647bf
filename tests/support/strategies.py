"""Hypothesis strategies. They draw the structure of a call; a drawn seed gives the contents."""

import math

import numpy as np
from hypothesis import strategies as st

from .arrays import INTEGERS, LAYOUTS, laid_out
from .oracle import MODES

generators = st.integers(0, 2**32).map(np.random.default_rng)
layouts = st.sampled_from(["c", "c", *LAYOUTS])
bounds = st.fixed_dictionaries(
    {"mode": st.sampled_from(MODES), "wrap_negative_indices": st.booleans()}
)

INDEX_DTYPES = ["i8", "i8", "i8", "i4", *INTEGERS, ">i8", ">u2"]


def rarely(one_in):
    # Hypothesis favours the ends of an integer range, but samples evenly.
    return st.sampled_from([False] * (one_in - 1) + [True])


def shapes(library, max_rank=4):
    """Mostly tiny, with now and then an axis longer than a vector or a mask word."""
    extents = [2, 3, 1, 4, 3, 2, 5, 2, 3, 4, 0]
    if not library.is_slow:
        extents += [9, 19, 70]
    limit = 40 if library.is_slow else 6000
    ranks = st.sampled_from([2, 1, 3, 2, 3, *range(max_rank + 1)])
    drawn = ranks.flatmap(lambda rank: st.tuples(*[st.sampled_from(extents)] * rank))
    return drawn.filter(lambda shape: math.prod(shape) <= limit)


@st.composite
def slices(draw, size):
    ends = st.none() | st.integers(-size - 2, size + 2)
    if draw(st.booleans()):
        return slice(None, None, draw(st.sampled_from([None, None, -1, 2])))
    return slice(draw(ends), draw(ends), draw(st.sampled_from([None, 1, -1, 2, -2, 3, 100])))


@st.composite
def integer_arrays(draw, rng, block, size, strays):
    """An index for one axis that broadcasts to `block`. It leaves the axis if `strays`."""
    own = block[draw(st.sampled_from([0, 0, 0, *range(len(block) + 1)])) :]
    own = tuple(1 if draw(rarely(5)) else n for n in own)
    dtype = np.dtype(draw(st.sampled_from(INDEX_DTYPES)))
    info = np.iinfo(dtype)
    low, high = (-2 * size - 2, 2 * size + 2) if strays else (-size, max(size - 1, -size))
    values = np.array(rng.integers(max(low, info.min), min(high, info.max) + 1, own), dtype)
    if strays and values.size and draw(rarely(3)):
        values.flat[-1] = draw(st.sampled_from([info.min, info.max]))
    form = draw(st.sampled_from(["array"] * 6 + ["list", "broadcast"]))
    if form == "list" and values.ndim and values.size and values.max() < 2**63:
        return values.tolist()
    if form == "broadcast":
        return np.broadcast_to(values, block)
    return laid_out(values, draw(layouts))


@st.composite
def masks(draw, rng, shape, selected):
    """A mask of this shape. With `selected`, it picks so many if it can."""
    size = math.prod(shape)
    if selected is None:
        selected = round(size * draw(st.sampled_from([0.5, 0.5, 0.1, 0.9, 0, 1])))
    raw = np.zeros(size, "u1")
    raw[rng.permutation(size)[:selected]] = draw(st.sampled_from([1, 1, 1, 2, 128, 255]))
    return laid_out(raw.reshape(shape), draw(layouts)).view(bool)


@st.composite
def indices(draw, library, shape, strays=False, faults=True):
    """Any index. With `faults`, about one in six is one that NumPy refuses."""
    rng = draw(generators)
    extents = [3, 2, 1, 4, 2, 3, 5, 0] + ([] if library.is_slow else [11, 23])
    block = tuple(draw(st.lists(st.sampled_from(extents), min_size=1, max_size=2)))
    kinds = ["array"] * 6 + ["slice"] * 4 + ["mask"] * 2 + ["integer"] * 2 + ["new", "bool", "..."]
    items, axis, advanced = [], 0, False
    while axis < len(shape) and not (items and draw(rarely(6))):
        kind, size = draw(st.sampled_from(kinds)), shape[axis]
        faulty = faults and draw(rarely(20))
        if kind == "array":
            own = (*block[:-1], block[-1] + 2) if faulty and advanced else block
            items.append(draw(integer_arrays(rng, own, size, strays or faulty)))
            axis, advanced = axis + 1, True
        elif kind == "slice":
            items.append(draw(slices(size)))
            axis += 1
        elif kind == "mask":
            own = shape[axis : axis + draw(st.integers(1, len(shape) - axis))]
            own = (own[0] + faulty, *own[1:])
            items.append(draw(masks(rng, own, block[-1] if advanced else None)))
            if not advanced:
                block = (*block[:-1], int(np.count_nonzero(items[-1])))
            axis, advanced = axis + len(own), True
        elif kind == "integer":
            value = draw(st.integers(-size, size - 1)) if size and not faulty else size
            items.append(draw(st.sampled_from([int, int, np.int16]))(value))
            axis += 1
        elif kind == "new":
            items.append(None)
        elif kind == "bool":
            items.append(draw(st.sampled_from([True, True, np.True_, np.array(True), False])))
        elif faulty or not any(item is ... for item in items):
            items.append(...)
            axis += draw(st.integers(0, len(shape) - axis))
            if axis < len(shape):
                # The Ellipsis takes whatever is not named, so all later axes must be.
                tail = draw(indices(library, shape[axis:], strays, faults))
                items += _spelled_out(tail, len(shape) - axis)
            break
    if draw(rarely(8)):
        items.append(draw(st.sampled_from([None, True, *[0] * faults])))
    return items[0] if len(items) == 1 and draw(st.booleans()) else tuple(items)


def _spelled_out(index, rank):
    """The same index with slices for its Ellipsis and for the axes that it leaves out."""
    items = list(index) if isinstance(index, tuple) else [index]
    named = [item for item in items if item is not None and item is not ...]
    taken = sum(np.ndim(item) if np.asarray(item).dtype == bool else 1 for item in named)
    at = next((k for k, item in enumerate(items) if item is ...), len(items))
    return items[:at] + [slice(None)] * (rank - taken) + items[at + 1 :]


@st.composite
def value_shapes(draw, shape, faults=True):
    """A shape that broadcasts to `shape`; with `faults`, now and then one that may not."""
    form = draw(st.sampled_from(["whole"] * 5 + ["part"] * 4 + ["scalar"] + ["odd"] * faults))
    if form == "whole":
        return shape
    if form == "scalar":
        return ()
    if form == "odd":
        return draw(st.sampled_from([(1, *shape), (2, *shape), (*shape, 2), (*shape[:-1], 7)]))
    return tuple(1 if draw(rarely(3)) else n for n in shape[draw(st.integers(0, len(shape))) :])
