"""Choose the kernels for a problem."""

import math
from functools import lru_cache

from ..._lowering.ops import ADD, Order
from ..._lowering.problem import CACHE_SIZE, Problem
from ..._numerics.number import FLOAT32, Number
from ..jit import Capability
from ..kernels.atomics import ADDS
from ..kernels.numbers import WORD_BYTES
from ..kernels.step import Step
from .direct import Launcher, direct
from .mask import sweep
from .nest import points_of
from .ordered import ordered, overlaps_partly, reach_of
from .words import Aligns, choose_step

# Cards from this capability add up to four float32 in one instruction.
VECTORS_FROM = (9, 0)
# Sorting the entries, and then reading each value once, beats atomics where an entry's values
# outweigh its share of the sort, and all of them together outweigh its launches.
GROUPED_FROM_ENTRY_BYTES = 128
GROUPED_FROM_BYTES = 128 << 20
# But not vector atomics into an x of about the size of the card's cache. Grouping saves no memory
# traffic there, and makes the sum of the most frequent index serial.
CACHED_BYTES = 64 << 20


@lru_cache(maxsize=CACHE_SIZE)
def schedule(problem: Problem, aligns: Aligns, capability: Capability) -> tuple[Step, Launcher]:
    step, slices = choose_step(problem, aligns)
    if problem.masked and problem.selected_stride:
        return step, sweep(problem, step, slices)
    if problem.masked or _needs_no_order(problem, step):
        return step, direct(problem, step, slices, aligns.indices)
    if problem.aliased and overlaps_partly(problem):
        return step, direct(problem, step, slices, aligns.indices, serial=True)
    if _suits_atomics(problem, step, capability):
        step, slices = choose_step(problem, aligns, _atomic_lanes(problem, capability))
        return step, direct(problem, step._replace(atomic=True), slices, aligns.indices)
    return step, ordered(problem, step, slices, aligns.indices)


def _needs_no_order(problem: Problem, step: Step) -> bool:
    if not problem.op.writes_x or not problem.entries:
        return True
    if problem.aliased:
        return False
    colliding = [loop for loop in problem.entries if not loop.indexed]
    if problem.op.reads_x:
        return not colliding
    # An element that takes several stores could end up with parts of two values. To PTX's memory
    # model a vector is several, in any order, so only one real number of a word is stored whole.
    is_whole = min(step.x.align, step.x.number.bits // 8) % problem.indexed_dtype.itemsize == 0
    return (problem.unordered and is_whole) or not any(loop.dense for loop in colliding)


def _allows_atomics(problem: Problem) -> bool:
    """Whether atomics give a result that the problem allows. x must be aligned too."""
    number = Number.of(problem.indexed_dtype)
    if problem.compute is None or number != Number.of(problem.compute):
        return False
    # Of floats, even a minimum depends on the order: in the sign of a zero, and in a NaN's bits.
    if not (problem.unordered or number.kind in "iu"):
        return False
    if problem.op is ADD:
        return number.part.name in ADDS
    return problem.op.order is Order.FREE and number.itemsize >= 4


def _atomic_lanes(problem: Problem, capability: Capability) -> int:
    """Without a vector instruction, neighbouring threads should take neighbouring elements."""
    is_single = Number.of(problem.indexed_dtype).part == FLOAT32
    return 4 if problem.op is ADD and is_single and capability >= VECTORS_FROM else 1


def _suits_atomics(problem: Problem, step: Step, capability: Capability) -> bool:
    if not _allows_atomics(problem) or step.x.align < step.x.number.bits // 8:
        return False
    entry_bytes = points_of(problem.slices) * problem.indexed_dtype.itemsize
    has_vectors = _atomic_lanes(problem, capability) > 1 and step.x.size == WORD_BYTES
    destinations = math.prod([extent for extent, stride in reach_of(problem) if stride])
    if has_vectors and destinations * entry_bytes <= CACHED_BYTES:
        return True
    all_bytes = entry_bytes * points_of(problem.entries)
    return entry_bytes < GROUPED_FROM_ENTRY_BYTES or all_bytes < GROUPED_FROM_BYTES
