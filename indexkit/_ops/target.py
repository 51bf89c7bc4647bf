"""An index applied to one array: the thing that kernels are launched on."""

import math

import numpy as np

from .._arrays.buffer import HOST, Buffer, Ints
from .._frontend.resolve import checked_integer
from .._frontend.subscripts import Indices, Mask, Subscript
from .._lowering.bounds import DEFAULT, MASK_CHANGED, bad_index
from .._lowering.layout import lower_checks, lower_count, lower_problem
from .._lowering.ops import LOCATE, Op
from .._lowering.problem import Operands, Problem, Tally
from .._lowering.region import lower_region
from .._lowering.values import expanded
from .engines import engine_for
from .index import Index
from .small import launch as small

EVERYTHING = Index((...,), [], [], DEFAULT)


class Target:
    """`x[index]`, before anything is read or written. Making one checks all but the bounds."""

    __slots__ = ("_tally", "address", "index", "region", "x")

    def __init__(self, x: Buffer, index: Index = EVERYTHING) -> None:
        layouts = []
        for array in index.arrays:
            if array.device != x.device:
                arrays = [on_device_of(x, array, "an index") for array in index.arrays]
                self.__init__(x, Index(index.subscripts, index.integers, arrays, index.bounds))  # type: ignore[misc]
                return
            layouts.append((array.dtype, array.strides))
        region = lower_region(
            x.shape, x.strides, x.dtype.itemsize, index.subscripts, tuple(layouts)
        )
        if region.needs_coordinates:
            self.__init__(x, with_coordinates(index, x))  # type: ignore[misc]
            return
        address = x.address + region.offset
        if index.integers:
            for value, (axis, size, stride) in zip(index.integers, region.integers, strict=True):
                address += checked_integer(value, axis, size) * stride
        self.x = x
        self.index = index
        self.region = region
        self.address = address
        self._tally: Tally | None = None

    @property
    def shape(self) -> Ints:
        """The shape of the selection. This counts a mask."""
        shape = self.region.shape
        if not self.region.masked:
            return shape
        mask = self.index.arrays[0]
        compact = mask.compact()
        if small.is_short(mask):
            selected = small.count(mask)
        elif compact is mask or 0 in mask.shape:
            selected = self.tally.selected
        else:
            # A broadcast mask may be vast, and the caller must learn that without walking it.
            copies = math.prod(mask.shape) // math.prod(compact.shape)
            selected = count_mask(compact, self.x).selected * copies
        position = self.region.resolved.fancy_position
        return shape[:position] + (selected,) + shape[position + 1 :]

    @property
    def tally(self) -> Tally:
        if self._tally is None:
            memo = {} if self.index.memo is None else self.index.memo
            if Tally not in memo:
                memo[Tally] = count_mask(self.index.arrays[0], self.x)
            self._tally = memo[Tally]
        return self._tally

    def touches(self, other: Buffer) -> bool:
        low, high = self.region.span
        return other.device == self.x.device and other.overlaps(
            self.address + low, self.address + high
        )

    def launch(
        self,
        op: Op,
        dense: Buffer,
        strides: Ints,
        compute: np.dtype | None = None,
        unordered: bool = False,
        protect: bool = False,
    ) -> None:
        """Run an op between the selection and `dense`, which `strides` give its shape.

        A bad index raises. It leaves `x` as it was, and with `protect` leaves `dense` so too.
        The caller has seen to it that nothing written overlaps anything read.
        """
        x, index, region = self.x, self.index, self.region
        if region.is_empty or 0 in x.shape or not x.dtype.itemsize:
            self.check()
            return
        if small.fits(x, region):
            if small.launch(x, index, region, op, dense, strides, compute):
                return
            self.check()  # so that a bad index needs no kernel either
        tally = None
        if region.masked:
            if 0 in dense.shape:
                return
            axis = region.resolved.fancy_position
            if op.writes_dense and not strides[axis]:
                # One entry has room. A stride has the engine stop there.
                strides = (*strides[:axis], dense.dtype.itemsize, *strides[axis + 1 :])
            aliased = op.writes_x and region.aliased
            spread = Target(x, with_coordinates(index, x)) if aliased else None
            if strides[axis]:
                # `dense` was fitted to an earlier count, and another thread may have been at work.
                selected = spread.shape[axis] if spread else self.tally.selected
                if selected != dense.shape[axis - len(strides)]:
                    raise RuntimeError(MASK_CHANGED)
            if spread:
                spread.launch(op, dense, strides, compute, unordered, protect)
                return
            tally = self.tally if strides[axis] else None
        problem = self.problem(op, dense.dtype, strides, compute, unordered, protect)
        operands = Operands(x, self.address, dense, index.arrays, tally, index.memo)
        if not engine_for(x.device).run(problem, operands):
            if region.masked:
                raise RuntimeError(MASK_CHANGED)
            raise bad_index(region, index.arrays, index.bounds)

    def problem(
        self,
        op: Op,
        dense_dtype: np.dtype,
        strides: Ints,
        compute: np.dtype | None = None,
        unordered: bool = False,
        protect: bool = False,
    ) -> Problem:
        region, bounds, dtype = self.region, self.index.bounds, self.x.dtype
        check_first = (protect or op.writes_x) and bounds.mode == "raise"
        return lower_problem(
            region, op, bounds, dtype, dense_dtype, strides, compute, unordered, check_first
        )

    def check(self) -> None:
        """Raise if an index is out of bounds, and do nothing else."""
        region, bounds = self.region, self.index.bounds
        if bounds.mode == "drop" or not region.axes:
            return
        unused = 0 in region.resolved.broadcast_shape
        for array, problem in zip(self.index.arrays, lower_checks(region, bounds), strict=True):
            # NumPy leaves an unused index unchecked, unless it is 0-d and so acts as a scalar.
            if unused and array.shape:
                continue
            if not problem.axes[0].size or (
                bounds.mode == "raise" and not self._in_bounds(array, problem)
            ):
                used = [
                    a.restride((0,), (0,)) if unused and a.shape else a for a in self.index.arrays
                ]
                raise bad_index(region, used, bounds)

    def _in_bounds(self, array: Buffer, check: Problem) -> bool:
        if small.is_short(array):
            return small.in_bounds(array, check.axes[0].size, self.index.bounds)
        return engine_for(self.x.device).run(check, Operands(self.x, 0, array, [array], None, None))


def on_device_of(x: Buffer, operand: Buffer, role: str) -> Buffer:
    """Copy a host, managed or empty operand to where `x` is. Refuse any other mix of devices."""
    if operand.device == x.device:
        return operand
    if not (operand.device == HOST or isinstance(operand.owner, np.ndarray) or 0 in operand.shape):
        raise ValueError(f"the array is on {x.device}, but {role} is on {operand.device}")
    compact = operand.compact()
    return expanded(x.library.upload(compact.library.download(compact), x), operand.shape)


def count_mask(mask: Buffer, like: Buffer) -> Tally:
    if 0 in mask.shape:
        return Tally(0, None)
    problem = lower_count(mask.shape, mask.strides)
    return engine_for(mask.device).count(problem, Operands(like, 0, mask, [mask], None, None))


def position_dtype(size: int) -> np.dtype:
    """The narrower of int32 and int64 that holds every position up to `size`."""
    return np.dtype(np.int32 if size < 2**31 else np.int64)


def locate(
    index: Index, shape: Ints, weights: Ints, like: Buffer, out: Buffer | None = None
) -> Buffer:
    """For each selected element of an array of this shape, the sum of coordinate times weight.

    The entries of `out` that the index drops are left as they are.
    """
    ruler = like.restride(shape, weights, dtype=np.dtype("u1"))
    target = Target(ruler, index)
    if out is None:
        farthest = sum(n * weight for n, weight in zip(shape, weights, strict=True))
        out = like.empty(target.shape, position_dtype(farthest))
    target.launch(LOCATE, out, out.strides)
    return out


def with_coordinates(index: Index, like: Buffer) -> Index:
    """The same index with each mask replaced by the coordinates of its true elements."""
    subscripts: list[Subscript] = []
    arrays: list[Buffer] = []
    stored = iter(index.arrays)
    for subscript in index.subscripts:
        if isinstance(subscript, Mask):
            mask = next(stored)
            rank = len(mask.shape)
            if not rank:
                subscripts.append(bool(count_mask(mask, like).selected))
            alone = Index((subscript,), [], [mask], DEFAULT, memo={})
            for axis in range(rank):
                weights = tuple([int(d == axis) for d in range(rank)])
                arrays.append(locate(alone, mask.shape, weights, like))
                subscripts.append(Indices(arrays[-1].shape))
        else:
            subscripts.append(subscript)
            if isinstance(subscript, Indices):
                arrays.append(next(stored))
    return Index(tuple(subscripts), index.integers, arrays, index.bounds, index.memo)
