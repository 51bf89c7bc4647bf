"""Put chosen ranks of an array of integers in their places: a quickselect that can be resumed.

Pivots are drawn at random, from a seed that differs for each call, so no input is slow. The result
does not depend on them.
"""

from ..compiler import helper
from ..emit.intrinsics import Pointer, smaller, split, stack_words
from ..threads import halted

# A range this short is sorted.
_FEW = 10
# Keys between two looks for an interrupt.
STEP = 1 << 16
_MOST_CUTS = 64
reserve_cuts = stack_words(_MOST_CUTS)
# The first key that is not done with, the seed, and the top of the cuts.
Progress = tuple[int, int, int]


@helper
def settle(seat: int, keys: Pointer, cuts: Pointer, progress: Progress, rank: int) -> Progress:
    """Put this rank's key in its place. No rank beyond the next has been asked for.

    `cuts` is a stack of places with no greater key before them, from the end of the keys to the
    nearest. A full one forgets some.
    """
    first, seed, top = progress
    while first <= rank:
        end = cuts[top]
        if end <= rank:
            first, top = end, top - 1
        elif end - first <= _FEW:
            _sort(keys, first, end)
            first = end
        elif halted(seat, end - first):
            break
        else:
            pivot, seed = _draw(keys, first, end, rank, seed)
            cut = _partition(seat, keys, first, end, pivot, False)
            if cut == first:  # the pivot is the least, so those that equal it are in place
                first = _partition(seat, keys, first, end, pivot, True)
            elif cut <= rank:
                first = cut
            else:
                top = smaller(top + 1, _MOST_CUTS - 1)
                cuts[top] = cut
    return first, seed, top


@helper
def _draw(keys: Pointer, first: int, end: int, rank: int, seed: int) -> tuple[int, int]:
    """A pivot, and the next seed. It aims past the rank, which then falls in the shorter part."""
    drawn = 3 if end - first < 64 else 9 if end - first < 1024 else 31
    for k in range(first, first + drawn):
        seed = seed * 6364136223846793005 + 1442695040888963407  # Knuth's generator
        j = k + ((seed >> 44 & 0xFFFFF) * (end - k) >> 20)
        keys[k], keys[j] = keys[j], keys[k]
    _sort(keys, first, first + drawn)
    margin = (drawn + 1) >> 2
    aim = margin + split((rank - first) * (drawn - 2 * margin), end - first)[0]
    return keys[first + aim], seed


@helper
def _sort(keys: Pointer, first: int, end: int) -> None:
    """An insertion sort with no branch on a key."""
    for k in range(first + 1, end):
        key = keys[k]
        for j in range(first, k):
            other = keys[j]
            keys[j], key = other if other < key else key, key if other < key else other
        keys[k] = key


@helper
def _partition(seat: int, keys: Pointer, first: int, end: int, pivot: int, equal: bool) -> int:
    """Move the keys below the pivot, or those that equal it, to the front. Gives their end."""
    cut = first
    while True:
        stop = smaller(first + STEP, end)
        for k in range(first, stop):
            key = keys[k]
            keys[k], keys[cut] = keys[cut], key
            cut += key == pivot if equal else key < pivot
        if stop == end or halted(seat, STEP):
            return cut
        first = stop
