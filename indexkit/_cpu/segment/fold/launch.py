"""Give a fold's plan the addresses of its arrays, and share it between threads."""

import ctypes
import struct
from array import array
from bisect import bisect_left
from typing import Any

import numpy as np

from ...._arrays import numpy as host
from ...._arrays.buffer import Buffer
from ...._lowering.problem import Folding, Groups, Picks
from ...._settings import get_num_threads
from ...emit.vectors import VECTOR_BYTES
from ...threads import share
from .plan import Layout, Picker, Request, plan_for

_POINTERS: dict[int, Any] = {4: ctypes.POINTER(ctypes.c_int32), 8: ctypes.POINTER(ctypes.c_int64)}


def fold(folding: Folding) -> bool:
    values, weights, sources, segments, out = folding[4:9]
    ids = segments if isinstance(segments, Picks) else None
    groups = segments if isinstance(segments, Groups) else None
    starts = segments if isinstance(segments, Buffer) else groups and groups.starts
    runs = groups.length if groups else out.shape[0]
    bounds: Any = starts and ctypes.cast(starts.address, _POINTERS[starts.dtype.itemsize])
    plan = plan_for(
        Request(
            op=folding.op,
            compute=folding.compute,
            skipna=folding.skipna,
            fills=folding.fills,
            values=_layout(values),
            weights=_layout(weights) if weights else None,
            out=_layout(out),
            sources=sources and _picker(sources),
            ids=ids and _picker(ids),
            group_dtype=groups.keys.dtype if groups else None,
            runs=runs,
            places=bounds[runs] if groups else (sources.array if sources else values).shape[0],
            threads=get_num_threads(),
        )
    )
    job = plan.job._replace(
        empty=folding.empty.address,
        ddof_bits=struct.unpack("q", struct.pack("d", folding.ddof))[0],
        sources=sources.array.address if sources else 0,
        ids=ids.array.address if ids else 0,
        starts=starts.address if starts else 0,
        keys=groups.keys.address if groups else 0,
        order=groups.order.address if groups else 0,
    )
    cuts, tables = array("q"), out.address
    if starts:
        # Parts of about as many places. Sorted, whatever another thread does to the offsets.
        first, length, parts = bounds[0], bounds[runs] - bounds[0], plan.tasks.parts
        inner = [bisect_left(bounds, first + length * k // parts, 0, runs) for k in range(1, parts)]
        cuts.extend((0, *sorted(inner), runs))
    if plan.table_bytes:
        memory = host.allocate((plan.table_bytes + VECTOR_BYTES,), np.dtype(np.uint8))
        tables = -(-host.address_of(memory) // VECTOR_BYTES) * VECTOR_BYTES
    tasks = plan.tasks._replace(
        values=values.address,
        weights=weights.address if weights else 0,
        out=out.address,
        loops=_at(plan.loops),
        cuts=_at(cuts),
        tables=tables,
    )
    job_words, task_words = array("q", job), array("q", tasks)
    share(plan.driver, _at(task_words), _at(job_words), plan.threads)
    return not job_words[0]


def _layout(buffer: Buffer) -> Layout:
    return Layout(buffer.dtype, buffer.shape, buffer.strides)


def _picker(picks: Picks) -> Picker:
    return Picker(picks.array.dtype, picks.array.strides[0], picks.bounds)


def _at(words: array) -> int:
    return words.buffer_info()[0]
