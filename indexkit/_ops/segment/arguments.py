"""Check the arguments of the segment calls against one another."""

import math
import operator
from typing import Any

from ..._arrays.buffer import ArrayLike, Buffer, IndexLike
from ..index import Selection
from ..target import on_device_of
from .edges import Edges, Rows, parse_rows
from .terms import Terms, as_numbers


def row_count(count: Any, role: str) -> int:
    try:
        number = operator.index(count)
    except TypeError:
        raise TypeError(f"{role} must be an integer, got {count!r}") from None
    if not 0 <= number < 2**63:
        raise ValueError(f"{role} must be from 0 to 2**63 - 1, got {number}")
    return number


def parse_terms(values: ArrayLike, weights: ArrayLike) -> Terms:
    rows = as_numbers(values, "values")
    if not rows.shape:
        raise ValueError("values must have at least one axis")
    if weights is None:
        return Terms(rows, None)
    return Terms(rows, on_device_of(rows, as_numbers(weights, "weights"), "weights"))


def parse_edges(
    terms: Terms,
    segment_ids: IndexLike,
    num_segments: int,
    gather: IndexLike,
    mode: str,
    wrap: bool,
) -> Edges:
    """Check everything but the bounds."""
    values, weights = terms
    if num_segments * math.prod(terms.features) >= 2**63:
        raise ValueError(f"the result is too large: shape {(num_segments, *terms.features)}")
    common = terms.features, values, mode, wrap
    segments = parse_rows(segment_ids, "segment_ids", num_segments, *common)
    if len(segments.shape) != 1:
        raise ValueError(f"segment_ids must have one axis, got shape {segments.shape}")
    rows = None if gather is None else parse_rows(gather, "gather", values.shape[0], *common)
    if rows is None and values.shape[:1] != segments.shape:
        raise ValueError(
            f"values has {values.shape[0]} rows, but segment_ids has {segments.shape[0]} entries; "
            "without gather they must match"
        )
    for role, other in ("gather", rows), ("weights", weights):
        if other is not None and other.shape != segments.shape:
            raise ValueError(
                f"{role} has shape {other.shape}, but segment_ids has shape {segments.shape}"
            )
    return Edges(segments, rows)


def parse_sparse(
    index: IndexLike, values: ArrayLike, size: Any, mode: str, wrap: bool
) -> tuple[Rows, Buffer]:
    """The arguments of `coalesce`."""
    entries = as_numbers(values, "values")
    rank = len(index._index.arrays[0].shape) if _has_array(index) else 0
    rows = parse_rows(
        index, "index", row_count(size, "size"), entries.shape[rank:], entries, mode, wrap
    )
    if entries.shape[: len(rows.shape)] != rows.shape:
        raise ValueError(
            f"values has shape {entries.shape}, which does not start with the index's {rows.shape}"
        )
    return rows, entries


def _has_array(index: IndexLike) -> bool:
    return isinstance(index, Selection) and bool(index._index.arrays)
