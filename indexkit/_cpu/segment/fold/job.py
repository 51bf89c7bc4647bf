"""What is compiled into a fold's stage, and what that reads when it runs."""

from typing import NamedTuple

from ...._lowering.ops import SegmentOp
from ...._numerics.number import Number

MODES = "raise", "wrap", "clip", "drop"
RAISE, WRAP, CLIP, DROP = range(len(MODES))
# What a stage that keeps its states in memory is asked to do.
RESET, ABSORB, FINISH, TURN, ABSORB_AGAIN = range(5)
# Runs that advance in step. Each sum waits three or four cycles for its last addition.
ABREAST = 4
# Places or states between two looks for an interrupt.
STEP = 1 << 16


class Variant(NamedTuple):
    op: SegmentOp
    skipna: bool
    # Whether a state counts its terms.
    counted: bool
    values: Number
    weights: Number | None
    compute: Number
    out: Number
    # The integer types of the sources; and of the ids, or else of the groups' arrays.
    sources: Number | None
    segments: Number
    # Whether there are groups, with keys and an order.
    grouped: bool = False
    # A *block* of columns is so many pieces of so many lanes. A row has at least `lanes` columns,
    # and more than all the pieces but one hold.
    pieces: int = 1
    lanes: int = 1
    # Whether columns lie apart in the values, and in the result; and whether each has a weight.
    spaced: bool = False
    spaced_out: bool = False
    spaced_weights: bool = False
    # Whether a run's terms are adjacent, and the op may take them in any order and more than once.
    along: bool = False


class Job(NamedTuple):
    """An array is its address, and strides are in bytes. `failed` is set by a bad index."""

    failed: int
    places: int
    rows: int
    size: int
    width: int
    stride: int
    column_stride: int
    # From a row of the values to the one that is worth prefetching.
    lead: int
    weight_stride: int
    weight_column_stride: int
    out_stride: int
    out_column_stride: int
    empty: int
    ddof_bits: int
    # For each index array: its stride, its mode, and whether a negative index counts from the end.
    sources: int
    source_stride: int
    source_mode: int
    source_wraps: int
    ids: int
    id_stride: int
    id_mode: int
    id_wraps: int
    starts: int
    keys: int
    order: int


class Frame(NamedTuple):
    """Where one *batch* starts: one position of the features' axes other than the columns'."""

    values: int
    weights: int
    out: int
    column: int
    end_column: int
    # `FINISH` merges so many tables, which lie so far apart.
    tables: int
    spacing: int
    # The thread's, for `halted`.
    seat: int
