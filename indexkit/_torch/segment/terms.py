"""A reduction's derivatives in steps that autograd follows, which hold every edge's term.

Only forward mode and higher derivatives of the non-linear ops come here. The value of a gradient is
always the kernels'. The *smooth forms* below are only there to be differentiated.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..._numerics.rules import Curve, Weights
from ..keys import along
from ..operators import MaybeTensor, Operator, Pair, as_kind_of
from ..reads import getitem, getitem_grad
from ..write_gradients import products_of
from .edges import Edges
from .rule import Rule


class Terms:
    """The terms of a call, with one axis of edges, which comes first.

    `reduce` and `reduce_grad` are the operators.
    """

    def __init__(
        self,
        reduce: Operator,
        reduce_grad: Operator,
        values: torch.Tensor,
        weights: MaybeTensor,
        size: int,
        rule: Rule,
    ) -> None:
        self._reduce, self._reduce_grad = reduce, reduce_grad
        self._values, self._weights = values, weights
        self._size, self._edges = size, (edges := rule.edges)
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
        own = Edges(0, self._ids, None, "drop", False)
        self._rule = Rule(rule.row.name, rule.skipna, rule.ddof, own, True, rule.q)

        factors = rows.new_ones(()) if weights is None else self._factors(weights, rows.ndim)
        self._raw = rows, None if weights is None else factors.expand(rows.shape)
        self._live = (self._ids >= 0).view(-1, *[1] * (rows.ndim - 1))
        if rule.skipna:
            self._live = self._live & ~(rows * factors).isnan()
        # What takes no part must not bring a NaN into a derivative.
        self.rows, self.factors = rows.where(self._live, 0), factors.where(self._live, 0)

    def tangent(self, of_values: MaybeTensor, of_weights: MaybeTensor) -> torch.Tensor:
        by_rows, by_factors = self._partials()
        changes = torch.zeros_like(self.rows)
        if of_values is not None:
            changes = changes + _times(self._rows(of_values), by_rows.conj())
        if of_weights is not None:
            changes = changes + _times(self._factors(of_weights, changes.ndim), by_factors.conj())
        return self._reduced("sum", changes, skipna=False).movedim(0, self._edges.axis)

    def gradients(self, grad: torch.Tensor, plain: Pair, wanted: Any) -> Pair:
        """The kernels' two gradients, such that autograd can follow those that are wanted."""
        values, weights, axis = self._values, self._weights, self._edges.axis
        arriving = self._at_edges(grad.movedim(axis, 0).to(values.device)).where(self._live, 0)
        (by_rows, by_factors), (of_values, of_weights) = self._partials(), plain
        if wanted[0]:
            parts = as_kind_of(arriving * by_rows, values.dtype)
            if self._sources is not None:
                shape = [values.shape[axis], *parts.shape[1:]]
                parts = getitem_grad(parts, shape, True, *_dropping(self._sources))
            of_values = _following(of_values, parts.movedim(0, axis).reshape(values.shape))
        if weights is not None and wanted[1]:
            parts = as_kind_of(arriving * by_factors, weights.dtype)
            parts = parts.sum_to_size(self._factors(weights, parts.ndim).shape)
            parts = parts.reshape(self._spread(weights).shape).sum_to_size(weights.shape)
            of_weights = _following(of_weights, parts)
        return of_values, of_weights

    def _partials(self) -> Pair:
        """The gradients for each edge's values and weight, where that of its segment is one."""
        if not has_smooth_form(self._rule):
            return self._by_kernel(*self._raw)
        plain = self._by_kernel(*[t if t is None else t.detach() for t in self._raw])
        form = _SMOOTH_FORMS.get(self._rule.op)
        if self._rule.row.weights is Weights.SCALE or not form:
            terms = self.rows * self.factors
            slopes = form(self, terms) if form else self._by_kernel(self._marked(terms), None)[0]
            smooth = slopes * self.factors.conj(), slopes * self.rows.conj()
        else:
            smooth = form(self, self.rows)
        has_weights = self._weights is not None
        return _following(plain[0], smooth[0]), has_weights and _following(plain[1], smooth[1])

    def _by_kernel(self, rows: torch.Tensor, factors: MaybeTensor) -> Pair:
        ones = rows.new_ones(self._size, *rows.shape[1:])
        return self._reduce_grad(ones, rows, factors, True, factors is not None, *self._rule.flat())

    def _marked(self, terms: torch.Tensor) -> torch.Tensor:
        """Detached, and NaN where a kernel is to skip them."""
        return terms.detach().where(self._live, torch.nan) if self._rule.skipna else terms.detach()

    def _product(self, terms: torch.Tensor) -> torch.Tensor:
        ones = terms.new_ones(self._size, *terms.shape[1:])
        return products_of(ones, _dropping(self._ids), terms.where(self._live, 1).conj())[0]

    def _softmax(self, terms: torch.Tensor) -> torch.Tensor:
        # Beside a large term, the logarithm of the sum would be lost to rounding.
        pivots = self._at_edges(self._reduced("max", self._marked(terms)))
        smooth = pivots.isfinite() & self._live
        shares = (terms - pivots).where(smooth, -torch.inf).exp()
        return shares / self._totals(shares).where(smooth, 1)

    def _average(self, terms: torch.Tensor) -> Pair:
        masses = self._totals(self.factors.expand(terms.shape))
        masses = masses.where(masses != 0, torch.inf)
        distances = terms - self._totals(self.factors * terms) / masses
        return (self.factors / masses).conj(), (distances / masses).conj()

    def _variance(self, terms: torch.Tensor, root: bool = False) -> Pair:
        terms, factors = terms.double(), self.factors.double().expand(terms.shape)
        masses = self._totals(factors)
        distances = terms - self._totals(factors * terms) / masses.where(masses > 0, 1)
        smooth = self._live & (masses > max(self._rule.ddof, 0))
        freedom = (masses - self._rule.ddof).where(smooth, 1)
        variances = self._totals(factors * distances**2) / freedom
        smooth = smooth & (variances > 0) if root else smooth
        scales = smooth / (freedom * (variances.where(smooth, 1).sqrt() if root else 0.5))
        return scales * factors * distances, scales * (distances**2 - variances) / 2

    def _totals(self, parts: torch.Tensor) -> torch.Tensor:
        """For each edge, the sum over its segment."""
        return self._at_edges(self._reduced("sum", parts, skipna=False))

    def _reduced(self, op: str, terms: torch.Tensor, skipna: bool = True) -> torch.Tensor:
        rule = self._rule._replace(op=op, skipna=skipna and self._rule.skipna)
        return self._reduce(terms, None, None, self._size, None, True, *rule.flat())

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
        flat = _merged(self._spread(weights), 0, 1 if ids is None else ids.ndim)
        padded = flat.reshape(*flat.shape, *[1] * (rank - flat.ndim))
        return padded.to(self._values.device, self._dtype)

    def _spread(self, weights: torch.Tensor) -> torch.Tensor:
        """With an entry for each edge."""
        edges = self._ids.shape if self._edges.ids is None else self._edges.ids.shape
        return weights.expand(*edges, *weights.shape[len(edges) :])

    def _positions(self, index: torch.Tensor, size: int, mode: str, wrap: bool) -> torch.Tensor:
        """With the bounds applied, and -1 where they drop an entry."""
        numbers = torch.arange(1, size + 1, device=self._values.device)
        return getitem(numbers, None, *along(0, index.flatten(), mode, wrap)) - 1


# Each takes the terms, with 0 for those that take no part. It gives their gradient;
# and that for the weights as well, unless those scale the terms.
_SMOOTH_FORMS: dict[str, Callable[..., Any]] = {
    "prod": Terms._product,
    "logsumexp": Terms._softmax,
    "average": Terms._average,
    "var": Terms._variance,
    "std": partial(Terms._variance, root=True),
}


def has_smooth_form(rule: Rule) -> bool:
    """A gradient that is constant wherever it has a derivative needs none."""
    return rule.row.curve is not Curve.SMOOTH or rule.op in _SMOOTH_FORMS


def _following(plain: torch.Tensor, smooth: torch.Tensor) -> torch.Tensor:
    """The first's value, with the second's derivatives."""
    return plain - (smooth.detach() - smooth).where(smooth.isfinite(), 0).to(plain)


def _times(change: torch.Tensor, slope: torch.Tensor) -> torch.Tensor:
    """Zero where the slope is, even for an infinite change. A finite one keeps its derivatives."""
    return change.where((slope != 0) | change.isfinite(), 0) * slope


def _merged(tensor: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    """These axes as one. A vectorized `jacobian` has no rule for `flatten`."""
    shape = tensor.shape
    return tensor.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


def _dropping(positions: torch.Tensor) -> Any:
    return along(0, positions, "drop", False)
