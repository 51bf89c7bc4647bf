"""The gradients of the core calls. Autograd goes through these too."""

from .._arrays.buffer import AnyArray, ArrayLike, Buffer, IndexLike, Ints
from .._arrays.libraries import describe_array
from .._arrays.plain import only_numbers
from .._lowering.bounds import Mode
from .._lowering.ops import SCATTER, UPDATES, UpdateName, differentiable, named
from .._lowering.values import operand_value
from .._ops import gradients
from .._ops.index import as_index
from .._torch.tracking import goes_to_torch, is_watched, traceable
from .indices import AxisIndex
from .shapes import known_shape
from .torch_layer import torch_layer
from .typing import Array, ShapeLike

_DIFFERENTIABLE = differentiable(UPDATES)


@traceable
def getitem_grad(
    grad: Array,
    index: IndexLike,
    shape: ShapeLike,
    *,
    deterministic: bool = True,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> Array:
    """The gradient of ``x[index]`` with respect to `x`. Duplicates sum.

    Parameters
    ----------
    grad : array
        The gradient of the result, in the result's shape. Half types sum in float32.
    index : index
        As given to `getitem`.
    shape : tuple of int
        The shape of `x`.
    deterministic : bool
        Whether duplicates must sum in the C order of the index.
    mode, wrap_negative_indices
        As given to `getitem`. A dropped entry adds nothing.

    Returns
    -------
    array
        Of `grad`'s kind and dtype, on its device.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.getitem_grad(np.array([1.0, 2.0, 4.0]), [3, 0, 3], (4,))
    array([2., 0., 0., 5.])
    """
    source, shape = _numbers(grad, "grad"), _shape_for(grad, shape)
    if goes_to_torch(grad, index):
        reads = torch_layer().reads
        return reads.get_grad(grad, index, shape, deterministic, mode, wrap_negative_indices)
    parsed = as_index(index, shape, source.device, mode, wrap_negative_indices)
    return gradients.read_grad(source, parsed, shape, not deterministic).owner


@traceable
def setitem_grad(
    grad: Array,
    index: IndexLike,
    value_shape: ShapeLike,
    *,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> tuple[Array, Array]:
    """The gradients of ``x[index] = value``. An overwritten duplicate gets zero.

    Parameters
    ----------
    grad : array
        The gradient of `x` after the assignment.
    index : index
        As given to `setitem`.
    value_shape : tuple of int
        The shape of the value. The gradient of a broadcast value sums back to it.
    mode, wrap_negative_indices
        As given to `setitem`. A dropped entry gets zero.

    Returns
    -------
    grad_x, grad_value : array
        New arrays of `grad`'s kind and dtype, on its device.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.setitem_grad(np.array([1.0, 2.0, 4.0]), [0, 0, 1], (3,))
    (array([0., 0., 4.]), array([0., 1., 2.]))
    """
    source, value_shape = _numbers(grad, "grad"), _shape_for(grad, value_shape)
    if goes_to_torch(grad, index):
        tracked = torch_layer().write_gradients
        x, value = tracked.stand_in(grad, source.shape), tracked.stand_in(grad, value_shape)
        return tracked.put_grad(grad, x, index, value, SCATTER, mode, wrap_negative_indices)
    parsed = as_index(index, source.shape, source.device, mode, wrap_negative_indices)
    grad_x, grad_value = gradients.write_grad(source, parsed, value_shape)
    return grad_x.owner, grad_value.owner


@traceable
def accumulate_grad(
    grad: Array,
    x: AnyArray,
    index: IndexLike,
    value: ArrayLike,
    op: UpdateName = "add",
    *,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
) -> tuple[Array, Array]:
    """The gradients of ``accumulate(x, index, value, op)``.

    Parameters
    ----------
    grad : array
        The gradient of `x` after the update.
    x : array
        As it was before the update.
    index, value
        As given to `accumulate`. The gradient of a broadcast value sums back to its shape.
    op : {"add", "sub", "mul", "min", "max", "fmin", "fmax"}, or the ufunc
        "mul" divides by nothing, so it is right at zeros; complex factors are conjugated, as in
        torch. In "min" and "max" ties share equally, and `x`'s own element counts as one.
    mode, wrap_negative_indices
        As given to `accumulate`. A dropped entry gets zero.

    Returns
    -------
    grad_x, grad_value : array
        New arrays of `grad`'s kind, on its device. They have its dtype, unless that cannot hold
        a fraction or an imaginary part that the op may give.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> grad, x = np.ones(2), np.array([3.0, 7.0])
    >>> ik.accumulate_grad(grad, x, [0, 0], [0.0, 2.0], "mul")
    (array([0., 1.]), array([6., 0.]))
    >>> ik.accumulate_grad(grad, x, [0, 1], [3.0, 2.0], "max")
    (array([0.5, 1. ]), array([0.5, 0. ]))
    """
    row = named(op, _DIFFERENTIABLE)
    source, before = _numbers(grad, "grad"), _numbers(x, "x")
    if goes_to_torch(grad, x, index, value):
        tracked = torch_layer().write_gradients
        return tracked.put_grad(grad, x, index, value, row, mode, wrap_negative_indices)
    parsed = as_index(index, before.shape, source.device, mode, wrap_negative_indices)
    operand = operand_value(value, before.dtype)
    grad_x, grad_value = gradients.update_grad(source, before, parsed, operand, row)
    return grad_x.owner, grad_value.owner


@traceable
def index_select_grad(grad: Array, index: IndexLike, shape: ShapeLike, axis: int = 0) -> Array:
    """The gradient of ``index_select(x, index, axis)`` with respect to `x`. Duplicates sum.

    Parameters
    ----------
    grad : array
        The gradient of the result, in the result's shape. Half types sum in float32.
    index : array_like of int
        0-d or 1-d. Negative entries count from the end.
    shape : tuple of int
        The shape of `x`.
    axis : int

    Returns
    -------
    array
        Of `grad`'s kind and dtype, on its device.

    Examples
    --------
    >>> import numpy as np
    >>> import indexkit as ik
    >>> ik.index_select_grad(np.ones((2, 3)), [1, -1, 1], (2, 3), axis=1)
    array([[0., 2., 1.],
           [0., 2., 1.]])
    """
    source, shape = _numbers(grad, "grad"), _shape_for(grad, shape)
    table = Buffer(0, shape, (0,) * len(shape), source.dtype, source.device, None, source.library)
    chosen = AxisIndex(table, axis, index)
    chosen.check_at_most_1d()
    return getitem_grad(grad, chosen.slices(), shape)


def _numbers(array: AnyArray, role: str) -> Buffer:
    return describe_array(only_numbers(array, role), role)


def _shape_for(grad: AnyArray, shape: ShapeLike) -> Ints:
    """Beside a traced tensor a shape may be symbolic, and checking it would make it a constant."""
    if is_watched(grad) and isinstance(shape, tuple | list):
        return tuple(shape)
    return known_shape(shape)
