"""Choose the kernels for a problem."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

from ..._lowering.ops import ADD, Order
from ..._lowering.problem import CACHE_SIZE, Loop, Operands, Problem
from ..._numerics.number import FLOAT32, Number
from ..jit import Capability
from ..kernels.address import Packed
from ..kernels.atomics import ADDS
from ..kernels.numbers import WORD_BYTES
from ..kernels.step import Step
from ..launch import Queue
from .direct import Direct, in_memory_order, nest_of
from .mask import choose_sweep, mask_nest
from .nest import points_of
from .ordered import Ordered, overlaps_partly, reach_of
from .words import Addresses, choose_step

# Cards from this capability add up to four float32 in one instruction.
VECTORS_FROM = (9, 0)
# Sorting the entries, and then reading each value once, beats atomics where an entry's values
# outweigh its share of the sort, and all of them together outweigh its launches.
GROUPED_FROM_ENTRY_BYTES = 128
GROUPED_FROM_BYTES = 128 << 20
# But not vector atomics into an x of about the size of the card's cache. Grouping saves no memory
# traffic there, and makes the sum of the most frequent index serial.
CACHED_BYTES = 64 << 20

# (queue, address of x, dense side, addresses of the indices, operands) -> no index was refused
Launcher = Callable[[Queue, int, Packed, Packed, Operands], bool]


@lru_cache(maxsize=CACHE_SIZE)
def schedule(
    problem: Problem, x: int, dense: int, index: int, constant: bool, capability: Capability
) -> tuple[Step, Launcher]:
    """The arguments after the problem are the fields of `Addresses`."""
    addresses = Addresses(x, dense, index, constant)
    step, slices = choose_step(problem, addresses)
    loops = in_memory_order(problem, [*problem.entries, *slices])
    if problem.masked and problem.selected_stride:
        return step, choose_sweep(problem, step, slices).launch
    if problem.masked:
        return step, partial(_launch, Direct(step, mask_nest(loops)), [])
    if _needs_no_order(problem, step):
        return step, _direct(problem, step, loops, index)
    if problem.aliased and overlaps_partly(problem):
        return step, _direct(problem, step, [*problem.entries, *slices], index, serial=True)
    if _suits_atomics(problem, step, capability):
        step, slices = choose_step(problem, addresses, _atomic_lanes(problem, capability))
        loops = in_memory_order(problem, [*problem.entries, *slices])
        return step, _direct(problem, step._replace(atomic=True), loops, index)
    return step, Ordered(problem, step, slices, index).launch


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


def _direct(
    problem: Problem, step: Step, loops: list[Loop], index_bits: int, serial: bool = False
) -> Launcher:
    main = Direct(step, nest_of(problem, loops, index_bits, bool(problem.checks)), serial)
    return partial(_launch, main, [_checker(check, index_bits) for check in problem.checks])


def _checker(check: Problem, index_bits: int) -> Direct:
    step, _ = choose_step(check, Addresses(0, 0, index_bits, False))
    loops = sorted(check.entries, key=lambda loop: -abs(loop.index[0]))
    return Direct(step, nest_of(check, loops, index_bits, checked=False))


def _launch(
    main: Direct,
    checks: list[Direct],
    queue: Queue,
    x: int,
    dense: Packed,
    indices: Packed,
    _: Operands,
) -> bool:
    def check_all(flag: int) -> None:
        for check, index in zip(checks, indices, strict=True):
            check.launch(queue, 0, (0,), (index,), flag)

    if main.nest.form.mode == "raise":  # it checks as it goes
        return not queue.ask(partial(main.launch, queue, x, dense, indices))
    # The one wait is for the checks alone. The write runs on after the call has returned.
    if checks and queue.ask(check_all):
        return False
    main.launch(queue, x, dense, indices)
    return True
