"""Arithmetic on Dask's tuples of chunk sizes. An unknown size is NaN."""

import itertools
import math
from collections.abc import Sequence

import dask
from dask.utils import parse_bytes

from .._arrays.buffer import Ints

Sizes = Ints  # of the chunks along one axis
Chunks = tuple[Sizes, ...]

# 8 TiB at Dask's default size. Timestamps in milliseconds, taken as ids, would need more.
_MOST_CHUNKS = 2**16


def is_unknown(sizes: Sizes) -> bool:
    return math.isnan(sum(sizes))


def unknown(count: int) -> Sizes:
    return (math.nan,) * count  # type: ignore[return-value]


def starts_of(sizes: Sizes) -> list[int]:
    """Where each chunk starts, and then where the last one ends."""
    return list(itertools.accumulate(sizes, initial=0))


def largest(chunks: Sequence[Sizes]) -> int:
    """The most elements in a chunk, and at least one. Unknown axes are left out."""
    return math.prod([max(1, *sizes) for sizes in chunks if not is_unknown(sizes)])


def configured_elements(itemsize: int) -> int:
    """In a chunk of the size that Dask is set to prefer."""
    return max(1, parse_bytes(dask.config.get("array.chunk-size")) // max(1, itemsize))


def check_size(extent: int, step: int, noun: str) -> None:
    """For a result whose size is a mere number, so that no operand's chunks vouch for it."""
    if extent > step * _MOST_CHUNKS:
        raise ValueError(
            f"{extent} {noun} are too many: the result would have over {_MOST_CHUNKS} chunks of "
            "`array.chunk-size`; if the ids are sparse or are timestamps, number them first with "
            "`pandas.factorize`"
        )


def cut(extent: int, step: int) -> Sizes:
    whole, rest = divmod(extent, step)
    return (step,) * whole + (rest,) * (rest > 0 or not whole)


def stretches(shape: Sequence[int], elements: int) -> Chunks:
    """Chunks of at most so many elements, each of which is one stretch of the C order."""
    chunks = []
    for extent in reversed(shape):
        chunks.append(cut(extent, max(1, elements)))
        elements //= max(1, extent)
    return tuple(reversed(chunks))


def follows_c_order(chunks: Sequence[Sizes]) -> bool:
    """Whether one chunk after another gives the elements in C order."""
    rest = list(itertools.dropwhile(lambda sizes: all(n <= 1 for n in sizes), chunks))
    return all(len(sizes) == 1 for sizes in rest[1:])


def in_c_order(chunks: Chunks) -> Chunks:
    """These chunks if they follow the C order, else others of about their size that do."""
    if follows_c_order(chunks):
        return chunks
    if not any(map(is_unknown, chunks)):
        return stretches([sum(sizes) for sizes in chunks], largest(chunks))
    # Chunks of unknown size can be neither cut nor joined, so the other axes give way.
    axis = [is_unknown(sizes) for sizes in chunks].index(True)
    if any(map(is_unknown, chunks[axis + 1 :])):
        raise TypeError("an index may have only one axis whose chunk sizes are unknown")
    before = [cut(sum(sizes), 1) for sizes in chunks[:axis]]
    return (*before, chunks[axis], *[(sum(sizes),) for sizes in chunks[axis + 1 :]])


def common(choices: Sequence[Sizes]) -> Sizes:
    """Chunks that end wherever those of any choice do."""
    if is_unknown(choices[0]) or len(set(choices)) == 1:
        return choices[0]
    ends = sorted({end for sizes in choices for end in starts_of(sizes)})
    return tuple(stop - start for start, stop in itertools.pairwise(ends)) or (0,)
