"""Deal entries, in order, into buckets by a digit of their keys; and list the runs of keys."""

from collections.abc import Callable
from typing import NamedTuple

from ..compiler import stage
from ..emit.intrinsics import WORD, pointer_to, reader, smaller, words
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
    # Zeroed int64s: one for each bucket of each chunk, and then one for each bucket's run.
    counters: int = 0
    # The rest are unused if the digit is the whole key. In the first pass, `numbers` is 0.
    shift: int = 0
    numbers: int = 0
    dealt_keys: int = 0


read_grouping = reader(Grouping)


@stage
def dealer(key_type: str, number_type: str, whole: bool) -> Callable[..., int]:
    """If the digit is the `whole` key, this is all of the grouping."""
    as_keys, as_numbers = pointer_to(key_type), pointer_to(number_type)

    def deal(seat: int, job_at: int, phase: int) -> int:
        """Claim chunks until none is left. `SUM_COUNTS` gives the runs, or else the entries."""
        job = read_grouping(job_at)
        keys, order, ranks = as_keys(job.keys), as_numbers(job.order), as_numbers(job.ranks)
        runs = words(job.counters + job.chunks * job.buckets * WORD)
        if phase == SUM_COUNTS:
            # Each count becomes the place where that chunk's part of that bucket starts.
            counters, starts = words(job.counters), as_numbers(job.starts)
            total = found = starts[0] = 0
            for bucket in range(job.buckets):
                before, at = total, bucket
                while at < job.chunks * job.buckets:
                    total, counters[at] = total + counters[at], total
                    at += job.buckets
                if whole and total > before:
                    as_numbers(job.distinct)[found], starts[found + 1] = bucket, total
                    if job.ranks:
                        runs[bucket] = found
                    found += 1
            return found if whole else total

        shift, last = (0, -1) if whole else (job.shift, job.buckets - 1)
        chunk = job.entries // job.chunks + 1
        while True:
            task = claim(seat, 1)
            if task >= job.chunks:
                return 0
            end, stop = task * chunk, smaller((task + 1) * chunk, job.entries)
            counters = words(job.counters + task * job.buckets * WORD)
            while end < stop and not halted(seat, smaller(stop - end, _STEP)):
                first, end = end, smaller(end + _STEP, stop)
                if phase == COUNT:
                    for k in range(first, end):
                        if keys[k] >= 0:
                            counters[keys[k] >> shift & last] += 1
                    continue
                for k in range(first, end):
                    key = keys[k]
                    if key >= 0:
                        place = counters[key >> shift & last]
                        counters[key >> shift & last] = place + 1
                        order[place] = k if whole or not job.numbers else as_numbers(job.numbers)[k]
                        if not whole:
                            as_keys(job.dealt_keys)[place] = key
                    if job.ranks and (whole or key < 0):
                        ranks[k] = runs[key] if key >= 0 else -1

    return deal


@stage
def run_lister(key_type: str, number_type: str) -> Callable[..., int]:
    as_keys, as_numbers = pointer_to(key_type), pointer_to(number_type)

    def list_runs(seat: int, job_at: int, unused: int) -> int:
        """For sorted keys, on one thread. Returns how many runs there are."""
        job = read_grouping(job_at)
        keys, starts = as_keys(job.keys), as_numbers(job.starts)
        run, before, end = -1, -1, 0
        while end < job.entries and not halted(seat, smaller(job.entries - end, _STEP)):
            first, end = end, smaller(end + _STEP, job.entries)
            for k in range(first, end):
                # Each entry writes its run's end, so no branch depends on the keys.
                run, before = run + (keys[k] != before), keys[k]
                as_numbers(job.distinct)[run], starts[run + 1] = before, k + 1
                if job.ranks:
                    as_numbers(job.ranks)[as_numbers(job.order)[k]] = run
        return run + 1

    return list_runs
