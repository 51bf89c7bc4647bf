"""Stable grouping by key: a radix sort of the entries' numbers.

Threads deal chunks of the entries into buckets. Unless each bucket is one key, they then sort one
bucket each, within their caches.
"""

from array import array
from itertools import accumulate

import numpy as np

from ..._arrays.buffer import Buffer
from ..._lowering.problem import Groups
from ..._settings import get_num_threads
from ..compiler import Kernel
from ..emit.intrinsics import WORD
from ..kernels.group_buckets import LIST_RUNS, SORT, SUM_RUNS, bucket_sorter, waiting_words
from ..kernels.group_deal import COUNT, DEAL, SUM_COUNTS, Grouping, dealer
from ..threads import share, threads_for

# Each key gets a bucket if their counters fit the L2 cache and cost no more than the entries do.
_MOST_WHOLE_KEYS = 1 << 16
_KEYS_PER_ENTRY, _FREE_KEYS = 4, 1024
# Otherwise a bucket gets about 2**this entries, which stay in the L1 cache,
_BUCKET_BITS = 11
# but dealing to more than 2**this places at once would miss the cache and the TLB.
_FIRST_DIGIT_BITS = 9
# Entries that a chunk should deal to each bucket, lest threads fight over the same cache lines.
_SHORTEST_PART = 64
# A rough time for one entry in the cheapest phase. It only decides how many threads to wake.
_ENTRY_NANOSECONDS = 1.5


def group(keys: Buffer, size: int, ranks: bool = False) -> Groups:
    n = keys.shape[0]
    dtype = keys.dtype if n < 2**31 else np.dtype(np.int64)
    whole = size <= min(_MOST_WHOLE_KEYS, _KEYS_PER_ENTRY * n + _FREE_KEYS)
    bits = min(max(n.bit_length() - _BUCKET_BITS, 0), _FIRST_DIGIT_BITS)
    shift = 0 if whole else max((size - 1).bit_length() - bits, 0)
    buckets = ((size - 1) >> shift) + 1
    threads = threads_for(n * _ENTRY_NANOSECONDS, get_num_threads())
    chunks = max(1, min(threads, n // (_SHORTEST_PART * buckets + 1)))

    most = min(n, size)
    distinct, starts, order = [keys.empty((length,), dtype) for length in (most, most + 1, n)]
    numbers = keys.empty((n,), dtype) if ranks else None
    zeroed = [chunks * buckets, buckets + 1, 0 if whole else buckets + 1]
    ledger = array("q", (0,)) * sum(zeroed)
    counters, runs, bounds = _parts(ledger.buffer_info()[0], zeroed)
    job = Grouping(
        keys=keys.address,
        entries=n,
        chunks=chunks,
        buckets=buckets,
        distinct=distinct.address,
        starts=starts.address,
        order=order.address,
        ranks=numbers.address if numbers else 0,
        counters=counters,
        runs=runs,
    )
    scratch = None
    if not whole:
        # One allocation, so that it is large enough for huge pages sooner.
        copies = [-(-n * kind.itemsize // WORD) for kind in (keys.dtype, dtype, keys.dtype)]
        lengths = [waiting_words(n), *copies]
        scratch = keys.empty((sum(lengths),), np.dtype(np.int64))
        waiting, dealt_keys, dealt_order, sorted_keys = _parts(scratch.address, lengths)
        job = job._replace(
            shift=shift,
            bounds=bounds,
            waiting=waiting,
            dealt_keys=dealt_keys,
            dealt_order=dealt_order,
            sorted_keys=sorted_keys,
        )
    words = array("q", job)
    job_at = words.buffer_info()[0]

    def run(kernel: Kernel, sharers: int, before: int, summing: int, after: int) -> int:
        share(kernel, job_at, before, sharers)
        found = share(kernel, job_at, summing, 1)
        share(kernel, job_at, after, sharers)
        return found

    types = keys.dtype.name, dtype.name
    length = run(dealer(*types, whole), chunks, COUNT, SUM_COUNTS, DEAL)
    if not whole:
        length = run(bucket_sorter(*types), threads, SORT, SUM_RUNS, LIST_RUNS)
    return Groups(length, distinct, starts, order, numbers)


def _parts(address: int, lengths: list[int]) -> list[int]:
    """The addresses of arrays of so many words, laid end to end."""
    return list(accumulate([length * WORD for length in lengths[:-1]], initial=address))
