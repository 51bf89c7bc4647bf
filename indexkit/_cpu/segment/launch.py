"""Give a fold's plan the sizes and addresses of its arrays, and share it between threads."""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import numpy as host
from ..._arrays.buffer import Buffer
from ..._lowering.problem import Folding, Groups, Picks
from ..threads import share
from .drivers import MOST_ARRAYS, PAGE
from .job import DROP, MODES, End, Job
from .plan import plan_for
from .schedule import Scheduler

_BYTE, _OFFSETS = np.dtype(np.uint8), np.dtype(np.int64)
# A block that no walk comes to the end of.
_ENDLESS = 1 << 62


def fold(folding: Folding) -> bool:
    own, arrays = folding.own, folding.inputs + folding.extras + folding.results
    if type(own) is Groups:
        folding = folding._replace(edges=int(host.download(own.starts)[own.length]))
    ends = *_where(own), *_where(folding.other)
    return bind_fold(folding)(
        folding.edges, folding.block, *ends, *[array.address for array in arrays]
    )


def bind_fold(folding: Folding) -> Callable[..., bool]:
    own, other, layouts = folding.own, folding.other, folding.layouts
    assert len(layouts) <= MOST_ARRAYS
    kinds = _dtype(own), other and _dtype(other), type(own) is Groups
    plan = plan_for(folding.fold, folding.features, layouts, folding.places, *kinds)
    block = folding.block if folding.block < folding.edges else _ENDLESS
    scheduler = Scheduler(plan, folding.edges, block, _where(own)[1], _where(other)[1])
    kernel, each_tasks, threads = scheduler.schedule(type(own) is not Picks)

    order = own.order.address if type(own) is Groups else 0
    job = Job(0, 0, plan.width, 0, 0, block & _ENDLESS, order)
    rest = *job, *end_words(own), *end_words(other), *plan.places, *plan.loops
    programs = [array("q", (*tasks, *rest)) for tasks in each_tasks]
    tables, record = each_tasks[0].tables, each_tasks[0].record

    def launch(edges: int, block: int, own: int, size: int, *others: int) -> bool:
        room = 0
        if tables:
            memory = host.allocate((tables * (size * record + PAGE) + PAGE,), _BYTE)
            room = host.address_of(memory)
        for program in programs:
            frame = array("q", (0, 0, room, edges, block, own, size, *others))
            if share(kernel, program.buffer_info()[0], frame.buffer_info()[0], threads):
                return False
        return True

    return launch


def end_words(end: Picks | Buffer | Groups | None) -> End:
    if isinstance(end, Picks):
        (mode, wraps), picks = end.bounds, end.array
        return End(picks.address, picks.strides[0], end.size, MODES.index(mode), wraps, 0)
    keys = end.keys.address if isinstance(end, Groups) else 0
    address, size = _where(end)
    return End(keys, _dtype(end).itemsize, size, DROP, 0, address)


def _where(end: Picks | Buffer | Groups | None) -> tuple[int, int]:
    """The address of the picks or the runs' starts, and how many rows or runs there are."""
    if isinstance(end, Picks):
        return end.array.address, end.size
    if isinstance(end, Groups):
        return end.starts.address, end.length
    return (end.address, end.shape[0] - 1) if end else (0, 0)


def _dtype(end: Any) -> np.dtype:
    if type(end) is Picks:
        return end.array.dtype
    return end.keys.dtype if type(end) is Groups else _OFFSETS
