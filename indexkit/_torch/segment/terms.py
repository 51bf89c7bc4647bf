"""A reduction's derivatives in steps that autograd follows, which hold every edge's term.

Only forward mode and higher derivatives of the non-linear ops come here.
"""

import math
from typing import Any

import torch

from ..._lowering.ops import SEGMENT_OPS, SUM, Gradient, way_for
from ..keys import along
from ..operators import MaybeTensor, Operator, as_kind_of
from ..products import products_of
from ..reads import getitem, getitem_grad
from .edges import Edges


class Terms:
    """The terms of a call, with one axis of edges, which comes first.

    `reduce` and `reduce_grad` are the operators, and `rule` their op, `skipna` and `ddof`.
    """

    def __init__(
        self,
        reduce: Operator,
        reduce_grad: Operator,
        values: torch.Tensor,
        weights: MaybeTensor,
        size: int,
        rule: tuple[str, bool, float],
        edges: Edges,
    ) -> None:
        self._reduce, self._reduce_grad = reduce, reduce_grad
        self._values, self._weights = values, weights
        self._size, self._rule, self._edges = size, rule, edges
        self._dtype = torch.promote_types(values.dtype, torch.float32)
        if weights is not None:
            self._dtype = torch.promote_types(self._dtype, weights.dtype)

        self._sources = None
        if edges.gather is not None:
            rows = values.shape[edges.axis]
            self._sources = self._positions(edges.gather, rows, *edges[-2:])
        rows = self._rows(values)
        if edges.ids is not None:
            ids = self._positions(edges.ids, size, edges.mode, edges.wrap)
        else:
            assert edges.offsets is not None
            numbers = torch.arange(rows.shape[0], device=values.device)
            ids = torch.searchsorted(edges.offsets.to(numbers).contiguous(), numbers, right=True)
            ids = ids.where(ids <= size, 0) - 1
        self._ids = ids if self._sources is None else ids.where(self._sources >= 0, -1)

        factors = rows.new_ones(()) if weights is None else self._factors(weights, rows.ndim)
        self._live = (self._ids >= 0).view(-1, *[1] * (rows.ndim - 1))
        if rule[1]:
            self._live = self._live & ~(rows * factors).isnan()
        # What takes no part must not bring a NaN into a derivative.
        self.rows, self.factors = rows.where(self._live, 0), factors.where(self._live, 0)

    def tangent(self, of_values: MaybeTensor, of_weights: MaybeTensor) -> torch.Tensor:
        changes = torch.zeros_like(self.rows)
        if of_values is not None:
            changes = changes + self._rows(of_values) * self.factors
        if of_weights is not None:
            changes = changes + self.rows * self._factors(of_weights, self.rows.ndim)
        changes = (changes * self._slopes().conj()).where(self._live, 0)
        return self._reduced(changes, (SUM.name, False, 0.0)).movedim(0, self._edges.axis)

    def gradients(self, grad: torch.Tensor) -> tuple[torch.Tensor, MaybeTensor]:
        values, weights, axis = self._values, self._weights, self._edges.axis
        arriving = self._at_edges(grad.movedim(axis, 0).to(values.device))
        entries = arriving.where(self._live, 0) * self._slopes()
        of_values = as_kind_of(entries * self.factors.conj(), values.dtype)
        if self._sources is not None:
            shape = [values.shape[axis], *of_values.shape[1:]]
            of_values = getitem_grad(of_values, shape, True, *_dropping(self._sources))
        of_values = of_values.movedim(0, axis).reshape(values.shape)
        if weights is None:
            return of_values, None
        own = self._factors(weights, entries.ndim).shape
        of_weights = as_kind_of(entries * self.rows.conj(), weights.dtype).sum_to_size(own)
        return of_values, of_weights.reshape(weights.shape)

    def _slopes(self) -> torch.Tensor:
        """The gradient for each term, where that of its segment is one."""
        op, terms = SEGMENT_OPS[self._rule[0]], self.rows * self.factors
        ones = torch.ones(self._size, *terms.shape[1:], dtype=terms.dtype, device=terms.device)
        if op.gradient is Gradient.PRODUCT:
            return products_of(ones, _dropping(self._ids), terms.where(self._live, 1).conj())[0]
        marked = terms.where(self._live, torch.nan) if self._rule[1] else terms
        edges = Edges(0, self._ids, None, "drop", False)
        slopes = self._reduce_grad(ones, marked.detach(), None, True, False, *self._rule, *edges)[0]
        ways = {
            Gradient.SOFTMAX: self._softmax,
            Gradient.SPREAD: self._spread,
            Gradient.SUM: None,
            Gradient.PICK: None,
            Gradient.EXTREME: None,
        }
        # The other ops' slopes are constant wherever they have a derivative.
        way = way_for(op, op.gradient, ways)
        return way(terms, marked, slopes) if way else slopes

    def _softmax(self, terms: torch.Tensor, marked: torch.Tensor, slopes: torch.Tensor) -> Any:
        totals = self._at_edges(self._reduced(marked, self._rule))
        smooth = totals.isfinite() & self._live
        return (terms - totals).where(smooth, 0).exp().where(smooth, slopes)

    def _spread(self, terms: torch.Tensor, marked: torch.Tensor, slopes: torch.Tensor) -> Any:
        op, skipna, ddof = self._rule
        marked = marked.double()
        mean, count, spread = [
            self._at_edges(self._reduced(marked, (name, skipna, ddof)))
            for name in ("mean", "count", op)
        ]
        # Where there is no derivative, the kernels' convention stands.
        root, freedom = SEGMENT_OPS[op].root, count.double() - ddof
        smooth = self._live & (freedom > 0) & (spread > 0 if root else spread >= 0)
        divisor = freedom * (spread.where(smooth, 1) if root else 0.5)
        found = (terms - mean).where(smooth, 0) / divisor.where(smooth, 1)
        return found.to(slopes.dtype).where(smooth, slopes)

    def _reduced(self, terms: torch.Tensor, rule: tuple[str, bool, float]) -> torch.Tensor:
        edges = Edges(0, self._ids, None, "drop", False)
        return self._reduce(terms, None, None, self._size, None, True, *rule, *edges)

    def _at_edges(self, segments: torch.Tensor) -> torch.Tensor:
        return getitem(segments, None, *_dropping(self._ids))

    def _rows(self, values: torch.Tensor) -> torch.Tensor:
        axis = self._edges.axis
        rows = _merged(values, axis, self._edges.stop()).movedim(axis, 0)
        if self._sources is not None:
            rows = getitem(rows, None, *_dropping(self._sources))
        return rows.to(self._dtype)

    def _factors(self, weights: torch.Tensor, rank: int) -> torch.Tensor:
        ids = self._edges.ids
        flat = weights if ids is None else _merged(weights, 0, ids.ndim)
        padded = flat.reshape(*flat.shape, *[1] * (rank - flat.ndim))
        return padded.to(self._values.device, self._dtype)

    def _positions(self, index: torch.Tensor, size: int, mode: str, wrap: bool) -> torch.Tensor:
        """With the bounds applied, and -1 where they drop an entry."""
        numbers = torch.arange(1, size + 1, device=self._values.device)
        return getitem(numbers, None, *along(0, index.flatten(), mode, wrap)) - 1


def _merged(tensor: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    """These axes as one. A vectorized `jacobian` has no rule for `flatten`."""
    shape = tensor.shape
    return tensor.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


def _dropping(positions: torch.Tensor) -> Any:
    return along(0, positions, "drop", False)
