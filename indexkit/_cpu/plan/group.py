"""Stable grouping by key: a radix sort of the entries' numbers, from the lowest digit up."""

from array import array

import numpy as np

from ..._arrays.buffer import Buffer
from ..._lowering.problem import Groups
from ..._settings import get_num_threads
from ..compiler import Kernel
from ..kernels.group import COUNT, DEAL, SUM_COUNTS, Grouping, dealer, run_lister
from ..threads import share, threads_for
from .nest import ceil_div

# Each key gets a bucket if their counters stay cached and cost no more than the entries do.
_MOST_WHOLE_KEYS = 1 << 17
_KEYS_PER_ENTRY, _FREE_KEYS = 4, 1024
# Dealing to more than 2**this places at once would miss the cache and the TLB.
_DIGIT_BITS = 11
# Entries that a chunk should deal to each bucket, lest threads fight over the same cache lines.
_SHORTEST_PART = 64
# A rough time for one entry in the cheapest phase. It only decides how many threads to wake.
_ENTRY_NANOSECONDS = 1.5


def group(keys: Buffer, size: int, ranks: bool = False) -> Groups:
    n, key_bits = keys.shape[0], (size - 1).bit_length()
    dtype = keys.dtype if n < 2**31 else np.dtype(np.int64)
    whole = size <= min(_MOST_WHOLE_KEYS, _KEYS_PER_ENTRY * n + _FREE_KEYS)
    passes = 1 if whole else ceil_div(key_bits, _DIGIT_BITS)
    bits = ceil_div(key_bits, passes)
    buckets = size if whole else 1 << bits
    threads = threads_for(n * _ENTRY_NANOSECONDS, get_num_threads())
    chunks = max(1, min(threads, n // (_SHORTEST_PART * buckets + 1)))

    most = min(n, size)
    distinct, starts, order = [keys.empty((length,), dtype) for length in (most, most + 1, n)]
    numbers = keys.empty((n,), dtype) if ranks else None
    outputs = distinct.address, starts.address, order.address, numbers.address if numbers else 0
    job = Grouping(keys.address, n, chunks, buckets, *outputs)
    types = keys.dtype.name, dtype.name
    if whole:
        return Groups(_deal(dealer(*types, True), job), distinct, starts, order, numbers)

    # One allocation, so that it is large enough for huge pages sooner.
    scratch = keys.empty((3, n), dtype)
    spare_order, *spare_keys = [scratch.address + row * scratch.strides[0] for row in range(3)]
    for done in range(passes):
        # The passes take turns between two places, and the last one writes the result.
        turn = (passes - 1 - done) % 2
        to = spare_order if turn else order.address
        job = job._replace(shift=done * bits, order=to, dealt_keys=spare_keys[turn])
        kept = _deal(dealer(*types, False), job)
        job = job._replace(keys=job.dealt_keys, numbers=to, entries=kept)
    words = array("q", job)
    length = share(run_lister(*types), words.buffer_info()[0], 0, 1)
    return Groups(length, distinct, starts, order, numbers)


def _deal(kernel: Kernel, job: Grouping) -> int:
    counters = array("q", (0,)) * ((job.chunks + 1) * job.buckets)
    words = array("q", job._replace(counters=counters.buffer_info()[0]))
    job_at = words.buffer_info()[0]
    share(kernel, job_at, COUNT, job.chunks)
    found = share(kernel, job_at, SUM_COUNTS, 1)
    share(kernel, job_at, DEAL, job.chunks)
    return found
