"""Segment reductions: choose among the ways to do one."""

import numpy as np

from ..._arrays.buffer import HOST, Buffer
from ..._lowering.ops import State
from ..move import write
from ..target import Target
from .direct import reduce_directly
from .edges import Edges
from .expanded import needs_expanding, reduce_expanded
from .host import reduce_on_host
from .terms import Recipe, Terms
from .views import head_of, stretched


def reduce_segments(terms: Terms, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    """`out` has the segments' axis first, and shares no memory. `empty` is for empty segments."""
    if 0 in out.shape or 0 in edges.segments.shape or 0 in terms.values.shape:
        edges.check(terms.values)
        write(Target(out), empty)
    elif recipe.op.state is State.TALLY and terms.features and not recipe.skipna:
        counts, column = out.empty(out.shape[:1]), head_of(terms.values, (0,) * len(terms.features))
        reduce_segments(Terms(column, None), edges, recipe, counts, empty)
        write(Target(out), stretched(counts, out.shape))
    elif out.device == HOST:
        reduce_on_host(terms, edges, recipe, out, empty)
    elif needs_expanding(terms, recipe):
        reduce_expanded(terms, edges, recipe, out, empty)
    elif terms.heads:
        edges = edges.checked(terms.values)
        for head in np.ndindex(terms.heads):
            reduce_directly(terms.of_head(head), edges, recipe, head_of(out, head), empty)
    else:
        reduce_directly(terms, edges, recipe, out, empty)
