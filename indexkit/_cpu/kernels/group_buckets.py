"""Sort dealt buckets by the rest of their keys, from the highest digit down, and list the runs."""

from collections.abc import Callable

from ..compiler import helper, stage
from ..emit.intrinsics import WORD, Pointer, pointer_to, stack_words, words
from ..threads import claim, halted
from .group_deal import read_grouping

# The most bits of a digit. Its counters are on the stack, and stay in the L1 cache.
_DIGIT_BITS = 12
# A range this short is left for insertion sort.
_SHORT = 16

SORT, SUM_RUNS, LIST_RUNS = range(3)

_new_counters = stack_words(1 << _DIGIT_BITS)


def waiting_words(entries: int) -> int:
    return 2 * (entries // _SHORT)


@stage
def bucket_sorter(key_type: str, number_type: str) -> Callable[..., int]:
    as_keys, as_numbers = pointer_to(key_type), pointer_to(number_type)

    def sort_buckets(seat: int, job_at: int, phase: int) -> int:
        """Claim buckets until none is left. `SUM_RUNS` returns the number of runs."""
        job = read_grouping(job_at)
        bounds, runs, starts = words(job.bounds), words(job.runs), as_numbers(job.starts)
        dealt = as_keys(job.dealt_keys), as_numbers(job.dealt_order)
        done = as_keys(job.sorted_keys), as_numbers(job.order)
        if phase == SUM_RUNS:
            for bucket in range(job.buckets):
                runs[bucket + 1] += runs[bucket]
            starts[runs[job.buckets]] = bounds[job.buckets]
            return runs[job.buckets]
        while True:
            bucket = claim(seat, 1)
            if bucket >= job.buckets:
                return 0
            first, end = bounds[bucket], bounds[bucket + 1]
            if halted(seat, end - first):
                return 0
            if phase == SORT:
                # Waiting ranges are longer than _SHORT, so a bucket's share has room for them.
                waiting = words(job.waiting + first // _SHORT * 2 * WORD)
                _sort_roughly(dealt, done, first, end, waiting, words(_new_counters()))
                runs[bucket + 1] = _finish_sorting(done, first, end)
            else:
                last_run = runs[bucket + 1] - 1
                _list_runs(done[0], first, end, last_run, as_numbers(job.distinct), starts)
                if job.ranks:
                    _rank(done, first, end, runs[bucket], as_numbers(job.ranks))

    return sort_buckets


@helper
def _sort_roughly(
    source: tuple[Pointer, Pointer],
    done: tuple[Pointer, Pointer],
    first: int,
    end: int,
    waiting: Pointer,
    ends: Pointer,
) -> None:
    """Move keys and entries to `done`, each within `_SHORT` places of where it belongs."""
    keys, order = source
    depth = 0
    while first < end:
        # The digit comes from the keys' own range, so clustered keys waste no passes.
        low = high = keys[first]
        for k in range(first, end):
            low, high = min(low, keys[k]), max(high, keys[k])
        shift = max(_bit_length(high - low) - min(_bit_length(end - first), _DIGIT_BITS), 0)
        digits = ((high - low) >> shift) + 1
        for digit in range(digits):
            ends[digit] = 0
        for k in range(first, end):
            ends[(keys[k] - low) >> shift] += 1
        total = first
        for digit in range(digits):
            count = ends[digit]
            if count > _SHORT and shift:
                waiting[depth], waiting[depth + 1] = total, total + count
                depth += 2
            ends[digit] = total
            total += count
        for k in range(first, end):
            digit = (keys[k] - low) >> shift
            place = ends[digit]
            ends[digit] = place + 1
            done[0][place], done[1][place] = keys[k], order[k]
        if not depth:
            return
        depth -= 2
        first, end = waiting[depth], waiting[depth + 1]
        for k in range(first, end):
            keys[k], order[k] = done[0][k], done[1][k]


@helper
def _finish_sorting(done: tuple[Pointer, Pointer], first: int, end: int) -> int:
    """An insertion sort. Returns the number of distinct keys."""
    keys, order = done
    for k in range(first + 1, end):
        if keys[k] < keys[k - 1]:
            key, number, place = keys[k], order[k], k
            while place > first and key < keys[place - 1]:
                keys[place], order[place] = keys[place - 1], order[place - 1]
                place -= 1
            keys[place], order[place] = key, number
    distinct = min(end - first, 1)
    for k in range(first + 1, end):
        distinct += keys[k] != keys[k - 1]
    return distinct


@helper
def _list_runs(
    keys: Pointer, first: int, end: int, run: int, distinct: Pointer, starts: Pointer
) -> None:
    """From the last run backwards, so that the last write to each is its start, with no branch."""
    for k in range(end - 1, first - 1, -1):
        run -= keys[k] != keys[min(k + 1, end - 1)]
        distinct[run], starts[run] = keys[k], k


@helper
def _rank(done: tuple[Pointer, Pointer], first: int, end: int, run: int, ranks: Pointer) -> None:
    keys, order = done
    for k in range(first, end):
        run += keys[k] != keys[max(k - 1, first)]
        ranks[order[k]] = run


@helper
def _bit_length(number: int) -> int:
    bits = 0
    while number >> bits:
        bits += 1
    return bits
