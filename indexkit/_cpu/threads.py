"""Share a kernel between threads, so that an interrupt stops them all.

A kernel that `share` runs is a `stage` of `(seat, a, b)`. Its seat is its thread's place in the
*crew* of that call. It keeps three rules:

1. It takes its tasks from `claim`, until none is left. So any number of threads, one included,
   does all of the work.
2. A task that can take long asks `halted` every few milliseconds at most, and returns if so.
3. It returns 0. Anything else halts the others, and is what `share` returns.

When `share` returns or raises, no thread is in the kernel and none will enter it. Every thread
computes in the caller's floating-point mode, so the bits do not depend on which one took a task.

Numba's own threading layers kill forked children or abort on two callers, so this is a plain pool.
A call on tensors borrows torch's threads instead, where `team` allows.
"""

import contextlib
import os
import sys
import threading
from array import array
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import NamedTuple

from .._loading import signals_deferred
from .compiler import Kernel, brief_entry, callback, entry, helper
from .emit.float_mode import FLOAT_MODE_WORDS, adopt_float_mode, save_float_mode
from .emit.intrinsics import (
    WORD,
    call,
    call_c,
    emit_fetch_add,
    emit_load_shared,
    fetch_add,
    on_stack,
    words,
    yield_core,
)
from .emit.scalars import Word, emits_words, when
from .emit.signals import a_handler_raises, nanoseconds, reraise
from .team import runtime, team_size

# Work for one thread, in nanoseconds, below which waking it costs more than it saves.
_WORTH_A_THREAD = 100_000
# The same for a thread of torch's team, which is spinning already. Torch's own grain is as small.
_WORTH_A_TEAMMATE = 6_000
# A step between two calls of `halted` should move at most this: a few milliseconds' worth.
STEP_BYTES = 32 << 20
# Looking for signals takes the GIL, which a busy Python thread keeps for 5 ms.
_LISTEN_SECONDS = 0.05
_LISTEN_NANOSECONDS = int(_LISTEN_SECONDS * 1e9)
# Elements between two readings of the clock: enough that those cost nothing.
_CLOCK_WORK = 1 << 15
# Threads start only as they are needed, so the limit is never the cost.
_MOST_HELPERS = max(os.cpu_count() or 1, 8)
_NO_TASK = 2**62
_BLANK_FLOAT_MODE = (0,) * FLOAT_MODE_WORDS

# The words of a crew, which its threads share. `_INSIDE` counts those that may touch memory.
_NEXT_TASK, _HALTED, _INSIDE, _RESULT, _KERNEL, _FIRST, _SECOND, _VACANCIES, _FLOAT_MODE = range(9)
# The words of a seat. Only the main thread listens for signals.
_CREW, _LISTENS, _WORK, _HEARD_AT, _RAISED = range(5)


def threads_for(nanoseconds: float, allowed: int, worth: int = 0) -> int:
    """For so much work. A plan that is kept gives the `thread_worth` that it is kept under."""
    if nanoseconds < 2 * _WORTH_A_TEAMMATE:
        return 1
    return max(1, min(allowed, int(nanoseconds / (worth or thread_worth(allowed)))))


def thread_worth(allowed: int) -> int:
    return _WORTH_A_TEAMMATE if allowed <= team_size() else _WORTH_A_THREAD


@helper
def claim(seat: int, tasks: int) -> int:
    """The first of so many tasks that are now this thread's. It is past the last if none is."""
    return _NO_TASK if halted(seat, _CLOCK_WORK // 8) else fetch_add(words(seat)[_CREW], tasks)


def emit_halted(seat: Word, work: Word) -> Word:
    """Whether to give up. `work` is roughly the elements handled since the last time."""
    builder, flag = seat.builder, seat[_CREW] + _HALTED * WORD
    seat[_WORK] += work
    with when(seat[_WORK].compare(">", _CLOCK_WORK), likely=False):
        seat[_WORK] = 0
        with when(seat[_LISTENS]):
            now = nanoseconds(builder)
            seat[_HEARD_AT] = seat[_HEARD_AT].where(seat[_HEARD_AT], now)
            with when((now - seat[_HEARD_AT]).compare(">=", _LISTEN_NANOSECONDS, signed=False)):
                seat[_HEARD_AT] = 0
                with when(a_handler_raises(builder)):
                    seat[_LISTENS], seat[_RAISED] = 0, 1
                    emit_fetch_add(builder, flag.value, seat.like(1).value)
    return Word(builder, emit_load_shared(builder, flag.value))


halted = emits_words(emit_halted)


@helper
def _take_part(seat: int) -> None:
    crew_at = words(seat)[_CREW]
    crew = words(crew_at)
    # In this order, and the opposite one in `dismiss`, so that one of them sees the other.
    fetch_add(crew_at + _INSIDE * WORD, 1)
    if not fetch_add(crew_at + _HALTED * WORD, 0):
        result = call(crew[_KERNEL], seat, crew[_FIRST], crew[_SECOND])
        if result and not fetch_add(crew_at + _HALTED * WORD, 1):
            crew[_RESULT] = result
    fetch_add(crew_at + _INSIDE * WORD, -1)


@entry
def _soloist() -> Callable[..., int]:
    def run(kernel: int, a: int, b: int, listens: int) -> int:
        seat = on_stack((on_stack((0, 0)), listens, 0, 0, 0))
        result = call(kernel, seat, a, b)
        reraise(words(seat)[_RAISED])
        return result

    return run


@callback
def _teammate() -> Callable[..., int]:
    def join(crew_at: int) -> int:
        if fetch_add(crew_at + _VACANCIES * WORD, -1) > 0:
            own_mode = on_stack(_BLANK_FLOAT_MODE)  # torch must get its thread back as it was
            save_float_mode(own_mode)
            adopt_float_mode(crew_at + _FLOAT_MODE * WORD)
            _take_part(on_stack((crew_at, 0, 0, 0, 0)))
            adopt_float_mode(own_mode)
        return 0

    return join


@entry
def _team_leader() -> Callable[..., int]:
    def lead(
        kernel: int, a: int, b: int, listens: int, helpers: int, join: int, start: int, end: int
    ) -> int:
        crew_at = on_stack((0, 0, 0, 0, kernel, a, b, helpers) + _BLANK_FLOAT_MODE)
        seat = on_stack((crew_at, listens, 0, 0, 0))
        save_float_mode(crew_at + _FLOAT_MODE * WORD)
        # Always the whole team: for a smaller one, the runtime would end the other threads.
        call_c(start, join, crew_at, 0)
        _take_part(seat)
        while fetch_add(crew_at + _INSIDE * WORD, 0):  # the runtime's own wait hears no signal
            halted(seat, _CLOCK_WORK)
            yield_core()
        call_c(end)
        reraise(words(seat)[_RAISED])
        return words(crew_at)[_RESULT]

    return lead


@entry
def _attendant() -> Callable[..., int]:
    def attend(crew_at: int, listens: int, is_helper: int) -> int:
        if is_helper:
            adopt_float_mode(crew_at + _FLOAT_MODE * WORD)
        seat = on_stack((crew_at, listens, 0, 0, 0))
        _take_part(seat)
        reraise(words(seat)[_RAISED])
        return 0

    return attend


@brief_entry
def _float_mode_saver() -> Callable[..., int]:
    def save(crew_at: int) -> int:
        return save_float_mode(crew_at + _FLOAT_MODE * WORD)

    return save


@brief_entry
def _dismisser() -> Callable[..., int]:
    def dismiss(crew_at: int) -> int:
        """Compiled, since a second interrupt could break off any wait in Python."""
        fetch_add(crew_at + _HALTED * WORD, 1)
        while fetch_add(crew_at + _INSIDE * WORD, 0):
            pass
        return 0

    return dismiss


class _Invitation(NamedTuple):
    """It may be opened long after the call has ended, so it holds none of the call's arrays."""

    attend: Callable[[int, int, int], int]
    crew: array
    departures: SimpleQueue[None]


class _Pool:
    def __init__(self) -> None:
        self.forget_helpers()

    def forget_helpers(self) -> None:
        self._invitations: SimpleQueue[_Invitation] = SimpleQueue()
        self._helpers, self.main_thread = 0, threading.main_thread().ident

    def invite(self, invitation: _Invitation, wanted: int) -> None:
        # Late in a shutdown, Python 3.11 waits for ever for a new thread.
        if self._helpers < (wanted := min(wanted, _MOST_HELPERS)) and not sys.is_finalizing():
            # A container's limit, or Python shutting down, may allow no more threads.
            with signals_deferred(), contextlib.suppress(RuntimeError, MemoryError):
                while self._helpers < wanted:
                    threading.Thread(target=self._help, name="indexkit", daemon=True).start()
                    self._helpers += 1
        for _ in range(min(wanted, self._helpers)):
            self._invitations.put(invitation)

    def _help(self) -> None:
        while True:
            attend, crew, departures = self._invitations.get()
            attend(crew.buffer_info()[0], False, True)
            departures.put(None)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_helpers)


def share(kernel: Kernel, a: int, b: int, threads: int) -> int:
    """Run a kernel here, and on up to `threads - 1` helpers.

    The caller takes whatever tasks are left, and never waits for one of the pool to start.
    """
    listens = threading.get_ident() == _pool.main_thread
    if threads == 1:
        return _soloist().call(kernel.address, a, b, listens)
    if threads <= team_size():
        team = threads - 1, _teammate().address, *runtime()
        return _team_leader().call(kernel.address, a, b, listens, *team)
    attend = _attendant().call
    crew = array("q", (0, 0, 0, 0, kernel.address, a, b, 0, *_BLANK_FLOAT_MODE))
    crew_at = crew.buffer_info()[0]
    dismiss, invitation = _dismisser().call, _Invitation(attend, crew, SimpleQueue())
    _float_mode_saver().call(crew_at)
    try:
        _pool.invite(invitation, threads - 1)
        attend(crew_at, listens, False)
        while crew[_INSIDE]:
            # Not every signal ends a wait, on every system.
            with contextlib.suppress(Empty):
                invitation.departures.get(timeout=_LISTEN_SECONDS)
    finally:
        dismiss(crew_at)
    return crew[_RESULT]
