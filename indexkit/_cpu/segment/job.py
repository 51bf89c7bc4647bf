"""What is compiled into the stages of a fold, and what they read when they run."""

from enum import IntEnum
from typing import NamedTuple

from ..._numerics.folds import At, Fold
from ..._numerics.number import Number
from ..emit.intrinsics import WORD, reader

MODES = "raise", "wrap", "clip", "drop"
RAISE, WRAP, CLIP, DROP = range(len(MODES))
# What a keeper is asked to do with a table of states.
RESET, MERGE, FINISH = range(3)
# Runs that advance in step. Each sum waits three or four cycles for its last addition.
ABREAST = 4
# A walk pauses at each multiple of this, for an interrupt or a block's end. It divides any block.
PAUSE = 1 << 12


class Columns(IntEnum):
    ADJACENT = 0
    SPACED = 1
    # They are all the same element.
    SHARED = 2


class Array(NamedTuple):
    number: Number
    at: At
    columns: Columns

    def __repr__(self) -> str:
        return f"{self.number} {self.at:d} {self.columns:d}"


class Variant(NamedTuple):
    fold: Fold
    # Its inputs, its extras and its results.
    arrays: tuple[Array, ...]
    # The integer types of the own end's picks or runs, and of the other's picks.
    own: Number
    other: Number | None
    # Whether the runs are groups, with keys and an order.
    grouped: bool
    # The ends whose rows are too many for the cache, and so are prefetched.
    far: tuple[At, ...]
    # A *block* of columns is so many pieces of so many lanes. A row has at least `lanes` columns,
    # and more than all the pieces but one hold.
    pieces: int = 1
    lanes: int = 1

    @property
    def span(self) -> int:
        return self.pieces * self.lanes

    @property
    def by_columns(self) -> bool:
        """Whether memory is read on along the edges, and not along a row."""
        return any(a.columns is Columns.SPACED and a.at is not At.OWN for a in self.arrays)


class Job(NamedTuple):
    """Its words are followed by the two `End`s, each array's `Place`, and the plan's loops.

    Each thread has a copy, in which it sets the extents, and the columns and the addresses of
    the unit at hand.
    """

    column: int
    end_column: int
    width: int
    # The last place whose picks may be read ahead of time.
    last: int
    edges: int
    block: int
    # Of groups.
    order: int


class End(NamedTuple):
    """The picks at one end of the edges, or the keys of its groups."""

    address: int
    stride: int
    size: int
    mode: int
    wraps: int
    # Where any runs start, at that stride. A walk that is not by runs has picks listed from these.
    offsets: int


class Place(NamedTuple):
    address: int
    stride: int
    column_stride: int
    # From a row to the one that is worth prefetching, if rows are read in order.
    lead: int


OWN_END, OTHER_END, PLACES = [(len(Job._fields) + k * len(End._fields)) * WORD for k in range(3)]
read_job, read_end = reader(Job), reader(End)
