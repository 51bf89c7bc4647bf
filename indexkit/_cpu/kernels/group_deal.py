"""Deal entries, in order, into buckets by the highest digit of their keys: a counting sort."""

from collections.abc import Callable
from typing import NamedTuple

from ..compiler import stage
from ..emit.intrinsics import WORD, pointer_to, reader, words
from ..threads import claim, halted

COUNT, SUM_COUNTS, DEAL = range(3)
# Entries between one look for an interrupt and the next: milliseconds, even if each misses.
_STEP = 1 << 18


class Grouping(NamedTuple):
    """What the kernels read. An array is its address."""

    keys: int
    entries: int
    chunks: int
    buckets: int
    # As `Groups`. `ranks` may be 0.
    distinct: int
    starts: int
    order: int
    ranks: int
    # Zeroed int64s: one for each bucket of each chunk, and one for each bucket and one more,
    # which become the number of each one's first run.
    counters: int
    runs: int
    # The rest are unused if the digit is the whole key. `bounds` is like `runs`, for the order.
    shift: int = 0
    bounds: int = 0
    waiting: int = 0
    dealt_keys: int = 0
    dealt_order: int = 0
    sorted_keys: int = 0


read_grouping = reader(Grouping)


@stage
def dealer(key_type: str, number_type: str, whole: bool) -> Callable[..., int]:
    """If the digit is the `whole` key, this is all of the grouping."""
    as_keys, as_numbers = pointer_to(key_type), pointer_to(number_type)

    def deal(seat: int, job_at: int, phase: int) -> int:
        """Claim chunks until none is left. `SUM_COUNTS` returns the number of runs, if it knows."""
        job = read_grouping(job_at)
        keys, runs, ranks = as_keys(job.keys), words(job.runs), as_numbers(job.ranks)
        if phase == SUM_COUNTS:
            # Each count becomes the place where that chunk's part of that bucket starts.
            counters, starts = words(job.counters), as_numbers(job.starts)
            total = found = starts[0] = 0
            for bucket in range(job.buckets):
                before, at = total, bucket
                while at < job.chunks * job.buckets:
                    total, counters[at] = total + counters[at], total
                    at += job.buckets
                if not whole:
                    words(job.bounds)[bucket + 1] = total
                elif total > before:
                    as_numbers(job.distinct)[found], starts[found + 1] = bucket, total
                    if job.ranks:
                        runs[bucket] = found
                    found += 1
            return found

        order = as_numbers(job.order if whole else job.dealt_order)
        shift, chunk = 0 if whole else job.shift, job.entries // job.chunks + 1
        while True:
            task = claim(seat, 1)
            if task >= job.chunks:
                return 0
            end, stop = task * chunk, min((task + 1) * chunk, job.entries)
            counters = words(job.counters + task * job.buckets * WORD)
            while end < stop and not halted(seat, min(stop - end, _STEP)):
                first, end = end, min(end + _STEP, stop)
                if phase == COUNT:
                    for k in range(first, end):
                        if keys[k] >= 0:
                            counters[keys[k] >> shift] += 1
                    continue
                for k in range(first, end):
                    key = keys[k]
                    if key >= 0:
                        place = counters[key >> shift]
                        counters[key >> shift], order[place] = place + 1, k
                        if not whole:
                            as_keys(job.dealt_keys)[place] = key
                    if job.ranks:
                        ranks[k] = runs[key] if whole and key >= 0 else -1

    return deal
