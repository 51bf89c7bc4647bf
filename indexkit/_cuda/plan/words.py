"""Choose a problem's `Step`: the widest words that its layout allows."""

from typing import NamedTuple

from ..._lowering.ops import CHECK, LOCATE
from ..._lowering.problem import Loop, Problem
from ..._numerics.number import Number
from ..kernels.numbers import Word
from ..kernels.step import Step
from .nest import alignment

# Elements that one thread computes at once. More would only add registers and compile time.
MAX_LANES = 8


class Addresses(NamedTuple):
    """What a schedule may depend on besides its problem: the low bits of the addresses."""

    x: int
    dense: int
    indices: int
    # The dense side is one element on the host.
    constant: bool


def offset_step(number: Number) -> Step:
    """LOCATE, into an aligned array."""
    word = Word(number, 1, number.itemsize)
    return Step(LOCATE, word, word, number)


def choose_step(
    problem: Problem, addresses: Addresses, max_lanes: int = MAX_LANES
) -> tuple[Step, list[Loop]]:
    """The step, and the slice loops counted in its words."""
    slices = list(problem.slices)
    if problem.op in (LOCATE, CHECK):
        # One kernel checks for every dtype of the dense side, which it never touches.
        number = Number.of(problem.dense_dtype) if problem.op is LOCATE else Number("int64")
        return offset_step(number)._replace(op=problem.op), slices

    x_size, v_size = problem.indexed_dtype.itemsize, problem.dense_dtype.itemsize
    adjacent = 1
    if slices and slices[-1][1:3] == (x_size, 0 if addresses.constant else v_size):
        adjacent = slices.pop().extent
    loops = [*slices, *problem.entries]
    x_strides = [loop.indexed for loop in loops] + [a.stride for a in problem.axes if a.size > 1]
    x_align = alignment(addresses.x, *x_strides)
    v_align = alignment(addresses.dense, problem.selected_stride, *[loop.dense for loop in loops])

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
        slices.append(Loop(words, x.size, 0 if addresses.constant else v.size))
    return Step(problem.op, x, v, compute, addresses.constant and problem.op.writes_x), slices
