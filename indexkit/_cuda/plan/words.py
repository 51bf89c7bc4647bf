"""Choose a problem's `Step`: the widest words that its layout allows."""

from typing import NamedTuple

from ..._lowering.ops import CHECK, LOCATE
from ..._lowering.problem import Loop, Problem
from ..._numerics.number import INT64, Number
from ..kernels.numbers import Word
from ..kernels.step import Step
from .nest import alignment

# Elements that one thread computes at once. More would only add registers and compile time.
MAX_LANES = 8


class Aligns(NamedTuple):
    """What a schedule may depend on besides its problem: the `alignment` of the addresses."""

    x: int
    # `None` if the dense side is one element on the host.
    dense: int | None
    indices: int


def offset_step(number: Number) -> Step:
    """LOCATE, into an aligned array."""
    word = Word(number, 1, number.itemsize)
    return Step(LOCATE, word, word, number)


# One kernel checks for every dtype of the dense side, which it never touches.
CHECKING = offset_step(INT64)._replace(op=CHECK)


def choose_step(
    problem: Problem, aligns: Aligns, max_lanes: int = MAX_LANES
) -> tuple[Step, list[Loop]]:
    """The step, and the slice loops counted in its words."""
    slices, constant = list(problem.slices), aligns.dense is None
    if problem.op is CHECK:
        return CHECKING, slices
    if problem.op is LOCATE:
        return offset_step(Number.of(problem.dense_dtype)), slices

    x_size, v_size = problem.indexed_dtype.itemsize, problem.dense_dtype.itemsize
    adjacent = 1
    if slices and slices[-1][1:3] == (x_size, 0 if constant else v_size):
        adjacent = slices.pop().extent
    loops = [*slices, *problem.entries]
    x_strides = [loop.indexed for loop in loops] + [a.stride for a in problem.axes if a.size > 1]
    x_align = alignment(aligns.x, *x_strides)
    v_align = alignment(aligns.dense or 0, problem.selected_stride, *[loop.dense for loop in loops])

    if problem.compute is None:
        size = alignment(x_align, v_align, adjacent * x_size)
        compute = Number(f"uint{8 * min(size, 8)}")
        x = v = Word(compute, size // compute.itemsize, size)
    else:
        lanes = min(
            alignment(adjacent, most=max_lanes),
            max(1, x_align // x_size),
            max(1, v_align // v_size),
        )
        x = Word(Number.of(problem.indexed_dtype), lanes, min(x_align, lanes * x_size))
        v = Word(Number.of(problem.dense_dtype), lanes, min(v_align, lanes * v_size))
        compute = Number.of(problem.compute)
    words = adjacent * x_size // x.size
    if words > 1:
        slices.append(Loop(words, x.size, 0 if constant else v.size))
    return Step(problem.op, x, v, compute, constant and problem.op.writes_x), slices
