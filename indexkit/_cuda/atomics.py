"""Updates in any order, by the card's atomic instructions."""

from .._lowering.ops import ADD, Op, Order
from .._lowering.problem import Problem
from .._numerics.number import FLOAT32, Number
from .intrinsics import Parts, atomic_add, atomic_update
from .numbers import Word, combine
from .tracing import Int

# Cards from this capability add up to four float32 in one instruction.
VECTORS_FROM = (9, 0)

_ADDS = {
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "int32": "u32",
    "uint32": "u32",
    "int64": "u64",
    "uint64": "u64",
}
# The bits of 2**-100. The hardware's float32 addition flushes subnormals to zero, which changes
# nothing when the amount is at least this large: no subnormal is then noticed, or produced.
_FLUSH_SAFE = (127 - 100) << 23


def can_apply(problem: Problem) -> bool:
    """Whether atomics give a result that the problem allows. x must be aligned too."""
    number = Number.of(problem.indexed_dtype)
    if problem.compute is None or number != Number.of(problem.compute):
        return False
    if problem.op is ADD:
        return number.part.name in _ADDS and (problem.unordered or number.kind in "iu")
    return problem.op.order is Order.FREE and number.itemsize >= 4


def max_lanes(problem: Problem, capability: tuple[int, int]) -> int:
    """Without a vector instruction, neighbouring threads should take neighbouring elements."""
    is_single = Number.of(problem.indexed_dtype).part == FLOAT32
    return 4 if problem.op is ADD and is_single and capability >= VECTORS_FROM else 1


def apply(op: Op, word: Word, address: Int, amount: Parts, when: Int) -> None:
    number = word.number.part
    if op is ADD and word.lanes > 1:
        together = when
        for part in amount:
            together = together & _is_flush_safe(part)
        atomic_add(address, "f32", amount, together)
        when = when & (together ^ 1)
    for k, part in enumerate(amount):
        _apply_part(op, number, address + k * number.itemsize, part, when)


def _apply_part(op: Op, number: Number, address: Int, part: Int, when: Int) -> None:
    if op is ADD:
        if number != FLOAT32:
            atomic_add(address, _ADDS[number.name], (part,), when)
            return
        safe = _is_flush_safe(part)
        atomic_add(address, "f32", (part,), when & safe)
        when = when & (safe ^ 1)
    atomic_update(
        address, number.itemsize, lambda old: combine(op, (old,), (part,), number)[0], when
    )


def _is_flush_safe(part: Int) -> Int:
    return (part & 0x7FFFFFFF) >= _FLUSH_SAFE
