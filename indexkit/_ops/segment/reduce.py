"""Segment reductions: choose among the ways to do one."""

import numpy as np

from ..._arrays.buffer import HOST, Buffer
from ..move import write
from ..target import Target
from .direct import reduce_directly
from .edges import Edges
from .expanded import reduce_expanded, takes_heads_in_turn
from .host import reduce_on_host
from .terms import Recipe, Terms
from .views import head_of


def reduce_segments(terms: Terms, edges: Edges, recipe: Recipe, out: Buffer, empty: Buffer) -> None:
    """`out` has the segments' axis first, and shares no memory. `empty` is for empty segments."""
    if 0 in out.shape or 0 in edges.segments.shape or 0 in terms.values.shape:
        edges.check(terms.values)
        write(Target(out), empty)
    elif out.device == HOST:
        reduce_on_host(terms, edges, recipe, out, empty)
    elif recipe.skipna or not takes_heads_in_turn(terms):
        reduce_expanded(terms, edges, recipe, out, empty)
    elif terms.heads:
        edges = edges.checked(terms.values)
        for head in np.ndindex(terms.heads):
            reduce_directly(terms.of_head(head), edges, recipe, head_of(out, head), empty)
    else:
        reduce_directly(terms, edges, recipe, out, empty)
