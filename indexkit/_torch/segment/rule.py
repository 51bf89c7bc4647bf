"""The last arguments of `segment_reduce`'s two operators, and what a stored call means by them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..._arrays.dtypes import promote, widened
from ..._arrays.torch import numpy_dtype, torch_dtype
from ..._frontend.segments import Options, recipe_for, row_named
from ..._numerics.rules import Curve, Precision, Reduction
from ..operators import MaybeTensor
from .edges import EDGES_SCHEMA, Edges

RULE_SCHEMA = f"str op, bool skipna, float ddof, {EDGES_SCHEMA}, bool group_by=False, float? q=None"


class Rule(NamedTuple):
    """The public call sets `group_by`. Without it, a call has the meanings of `embedding_bag`.

    Programs that version 0.1 exported hold those too, so this class is their migration: sums keep
    the terms' dtype, precision and order, "mean" scales by its weights, and no default is NaN but
    that of a variance or of `skipna`.
    """

    op: str
    skipna: bool
    ddof: float
    edges: Edges
    group_by: bool = False
    q: float | None = None
    # The gradient's operator has it last, and the other among its first.
    acc_dtype: torch.dtype | None = None

    @classmethod
    def of(cls, args: Sequence[Any]) -> "Rule":
        """The dispatcher leaves out last arguments that have their defaults."""
        return cls(args[0], args[1], args[2], Edges(*args[3:11]), *args[11:])

    def flat(self) -> tuple[Any, ...]:
        return self.op, self.skipna, self.ddof, *self.edges, self.group_by, self.q

    @property
    def row(self) -> Reduction:
        return row_named("scaled_mean" if self.op == "mean" and not self.group_by else self.op)

    @property
    def is_linear(self) -> bool:
        return self.row.curve is Curve.LINEAR and not self.skipna

    def options(self, values: torch.Tensor, weights: MaybeTensor, ordered: bool = True) -> Options:
        acc = None if self.acc_dtype is None else numpy_dtype(self.acc_dtype)
        if acc is None and not self.group_by:
            acc = widened(_term_dtype(values, weights))
        how = acc, self.skipna, self.ddof, ordered, not self.group_by, True, self.q
        return Options((self.row,), False, *how)

    def result_dtype(self, values: torch.Tensor, weights: MaybeTensor) -> torch.dtype:
        factors = None if weights is None else numpy_dtype(weights.dtype)
        options = Options((self.row,), signed_sums=True)
        (dtype,) = recipe_for(options, numpy_dtype(values.dtype), factors).dtypes
        keeps_dtype = self.row.precision is Precision.WIDE and not self.group_by
        return torch_dtype(_term_dtype(values, weights) if keeps_dtype else dtype)

    def plain_fill(self, given: MaybeTensor, dtype: torch.dtype) -> Any:
        """`fill_value`, for a call without `group_by`."""
        if given is not None:
            return given.to(dtype)
        return 0 if self.op in ("mean", "first", "last") and not self.skipna else None


def before_edges(options: Options, row: Reduction) -> tuple[str, bool, float]:
    """The first fields of a public call's `Rule`."""
    return row.name, options.skipna, options.ddof


def _term_dtype(values: torch.Tensor, weights: MaybeTensor) -> Any:
    return promote(
        numpy_dtype(values.dtype), numpy_dtype((values if weights is None else weights).dtype)
    )
