"""Lookups in a table whose gradient is not the plain one: padded, scaled or sparse."""

from collections.abc import Callable
from typing import Any

import torch

from ..._arrays.libraries import describe_array
from ..._lowering.bounds import DROP_MARKED
from ..._ops.index import index_of
from ..._ops.segment.coalesce import sum_duplicates
from ..._ops.segment.edges import Rows, distinct_keys, group_rows
from ..keys import along, tensor_of
from ..operators import BatchAxes, MaybeTensor, Operator, attaching
from ..reads import getitem, getitem_grad
from ..segment.edges import Edges, renumbered
from ..segment.reduce import gradients, reduce
from ..tracking import is_compiling, is_traced
from ..write_gradients import stand_in
from . import small

# Takes ids, with -1 for those to leave out, and a number of rows. Gives those rows' gradient.
Summed = Callable[[torch.Tensor, int], torch.Tensor]


def _table_gradient(
    summed: Summed,
    ids: torch.Tensor,
    size: int,
    dtype: torch.dtype,
    by_frequency: bool,
    sparse: bool,
) -> torch.Tensor:
    """A sparse one is the dense gradient of a table of just the rows that were named."""
    rows, places = None, ids
    if sparse:
        rows, places = renumbered(ids) if is_traced(ids) else _distinct(ids, size)
    sums = summed(places, size if rows is None else rows.shape[0])
    if by_frequency:
        ones = torch.ones((), dtype=torch.int64, device=sums.device).expand(places.shape)
        counts = getitem_grad(ones, [sums.shape[0]], False, *along(0, places, "drop", False))
        sums = sums / counts.clamp(min=1).unsqueeze(1)
    sums = sums.to(dtype)
    if rows is None:
        return sums
    return sparse_rows(sums, rows, size) if is_traced(ids) else _sparse(rows, sums, size)


def _sparse(rows: torch.Tensor, sums: torch.Tensor, size: int) -> torch.Tensor:
    shape = size, sums.shape[1]
    return torch.sparse_coo_tensor(
        rows[None], sums, shape, is_coalesced=True, check_invariants=False
    )


def _named_rows(ids: torch.Tensor, size: int) -> Rows:
    return Rows(index_of(describe_array(ids, "input"), DROP_MARKED), size)


def _distinct(ids: torch.Tensor, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The sorted rows that are named, and each entry's place among them."""
    groups = group_rows(_named_rows(ids, size).checked(describe_array(ids, "input")), ranks=True)
    assert groups.ranks is not None
    return tensor_of(distinct_keys(groups)).long(), tensor_of(groups.ranks).view(ids.shape)


class _SparseRows(Operator):
    """A sparse table of `size` rows, with the sums of the values. A row of -1 is left out."""

    schema = "sparse_rows(Tensor values, Tensor rows, SymInt size) -> Tensor"
    is_linear = True

    @staticmethod
    def kernel(values: torch.Tensor, rows: torch.Tensor, size: int) -> torch.Tensor:
        if values.ndim != rows.ndim + 1 or values.shape[:-1] != rows.shape:
            raise ValueError(
                f"values of shape {tuple(values.shape)} do not have one row for each id"
            )
        entries = describe_array(values, "values")
        distinct, sums, _ = sum_duplicates(_named_rows(rows, size), entries)
        return _sparse(distinct.owner, sums.owner, size)

    @staticmethod
    def fake(values: torch.Tensor, rows: torch.Tensor, size: int) -> torch.Tensor:
        """As with torch's own sparse results, it does not tell how many rows are held."""
        none = values.new_empty(0, dtype=torch.int64)
        return _sparse(none, values.new_empty(0, values.shape[-1]), size)

    @staticmethod
    def keep(result: torch.Tensor, values: torch.Tensor, rows: torch.Tensor, size: int) -> Any:
        return (rows,)

    @staticmethod
    def backward(grad: torch.Tensor, wanted: Any, rows: torch.Tensor) -> Any:
        return (getitem(grad, None, *along(0, rows, "drop", False)),)

    def batched(self, size: int, axes: BatchAxes, *args: Any) -> Any:
        raise NotImplementedError("vmap cannot give a batch of sparse gradients; use sparse=False")


class _Embedding(Operator):
    """`padding_idx` is -1 if there is none."""

    schema = (
        "embedding(Tensor weight, Tensor input, SymInt padding_idx, bool scale_grad_by_freq, "
        "bool sparse) -> Tensor"
    )
    is_linear = True

    @staticmethod
    def kernel(weight: torch.Tensor, ids: torch.Tensor, *options: Any) -> torch.Tensor:
        return getitem.kernel(weight, None, *along(0, ids, "raise", False))

    @staticmethod
    def fake(weight: torch.Tensor, ids: torch.Tensor, *options: Any) -> torch.Tensor:
        return weight.new_empty((*ids.shape, weight.shape[1]))

    @staticmethod
    def keep(result: torch.Tensor, weight: torch.Tensor, *others: Any) -> Any:
        return weight.shape[0], *others

    @staticmethod
    def backward(
        grad: torch.Tensor, wanted: Any, size: int, ids: torch.Tensor, padding: int, *options: Any
    ) -> Any:
        named = ids if padding < 0 else ids.where(ids != padding, -1)
        if options == (False, True):
            return (sparse_rows(grad, named, size),)  # one pass, where the general way takes three
        # What is scaled is rounded after that.
        wide = grad.to(torch.promote_types(grad.dtype, torch.float32)) if options[0] else grad

        def summed(places: torch.Tensor, rows: int) -> torch.Tensor:
            shape = [rows, grad.shape[-1]]
            return getitem_grad(wide, shape, True, *along(0, places, "drop", False))

        return (_table_gradient(summed, named, size, grad.dtype, *options),)


class _EmbeddingBag(Operator):
    """`offsets` ends with the end of the last bag. If `padded`, an id of -1 is left out."""

    schema = (
        "embedding_bag(Tensor weight, Tensor? per_sample_weights, Tensor input, Tensor offsets, "
        "str op, bool padded, bool scale_grad_by_freq, bool sparse) -> Tensor"
    )
    followed = 2

    @staticmethod
    def kernel(*args: Any) -> torch.Tensor:
        return reduce.kernel(*as_reduction(*args[:6]))

    @staticmethod
    def fake(*args: Any) -> torch.Tensor:
        return reduce.fake(*as_reduction(*args[:6]))

    @staticmethod
    def keep(result: torch.Tensor, *args: Any) -> Any:
        return *reduce.keep(result, *as_reduction(*args[:6]))[:2], *args[2:]

    @staticmethod
    def backward(
        grad: torch.Tensor, wanted: Any, weight: torch.Tensor, factors: MaybeTensor, *args: Any
    ) -> Any:
        ids, offsets, op, padded, *options = args
        wide = torch.promote_types(grad.dtype, torch.float32) if options[0] else grad.dtype

        def summed(places: torch.Tensor, rows: int) -> torch.Tensor:
            table = stand_in(grad.new_empty(0, dtype=wide), (rows, grad.shape[1]))
            rule = op, False, 0.0, *_edges(places, offsets, padded)
            return gradients(grad, (True, False), table, factors, *rule)[0]

        of_weight = of_factors = None
        if wanted[0]:
            of_weight = _table_gradient(summed, ids, weight.shape[0], grad.dtype, *options)
        if factors is not None and wanted[1]:
            rule = op, False, 0.0, *_edges(ids, offsets, padded)
            of_factors = gradients(grad, (False, True), weight, factors, *rule)[1]
        return of_weight, of_factors

    @staticmethod
    def tangent(result: torch.Tensor, tangents: Any, *args: Any) -> torch.Tensor:
        return reduce.tangent(result, tangents, *as_reduction(*args[:6]))


def as_reduction(
    weight: torch.Tensor,
    factors: MaybeTensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    op: str,
    padded: bool,
) -> tuple[Any, ...]:
    """The arguments of the `segment_reduce` operator, whose defaults are torch's meanings."""
    return weight, factors, None, None, None, True, op, False, 0.0, *_edges(ids, offsets, padded)


def _edges(ids: torch.Tensor, offsets: torch.Tensor, padded: bool) -> Edges:
    mode = "drop" if padded else "raise"
    return Edges(0, None, offsets, mode, False, ids, mode, False)


sparse_rows = _SparseRows()
embedding = _Embedding()
embedding_bag = _EmbeddingBag()


def _small_backward(grad: torch.Tensor, wanted: Any, *kept: Any) -> Any:
    """For a call that `small` took: a sparse lookup, or with offsets a sum of bags."""
    ids, offsets, size, sparse = kept
    if (
        sparse
        and not is_compiling()
        and (found := small.sparse_sums(grad, ids, offsets, size)) is not None
    ):
        return found, None
    if offsets is None:
        return sparse_rows(grad, ids, size), None
    table = stand_in(grad, (size, grad.shape[1]))
    offsets = torch.cat([offsets[: grad.shape[0]], offsets.new_full((1,), ids.shape[0])])
    return embedding_bag.backward(
        grad, wanted, table, None, ids, offsets, "sum", False, False, sparse
    )


attach = attaching("Embedding", _small_backward)
