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
from .compiler import Kernel, brief_entry, entry, helper
from .emit.float_mode import FLOAT_MODE_WORDS, adopt_float_mode, save_float_mode
from .emit.intrinsics import (
    WORD,
    call,
    emit_fetch_add,
    emit_load_shared,
    fetch_add,
    on_stack,
    words,
)
from .emit.scalars import Word, emits_words, when
from .emit.signals import a_handler_raises, nanoseconds, reraise

# Work for one thread, in nanoseconds, below which waking it costs more than it saves.
_WORTH_A_THREAD = 100_000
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
_BLANK_FLOAT_MODE = array("q", [0] * FLOAT_MODE_WORDS)

# The words of a crew, which its threads share. `_INSIDE` counts those that may touch memory.
_NEXT_TASK, _HALTED, _INSIDE, _RESULT, _KERNEL, _FIRST, _SECOND, _FLOAT_MODE = range(8)
# The words of a seat. Only the main thread listens for signals.
_CREW, _LISTENS, _WORK, _HEARD_AT, _RAISED = range(5)


def threads_for(nanoseconds: float, allowed: int) -> int:
    return max(1, min(allowed, int(nanoseconds / _WORTH_A_THREAD)))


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
def run_alone(kernel: int, a: int, b: int) -> int:
    """`share` for compiled callers, on their own thread. It takes the kernel's address."""
    return call(kernel, on_stack((on_stack((0, 0)), 0, 0, 0, 0)), a, b)


@entry
def _attendant() -> Callable[..., int]:
    def attend(crew_at: int, listens: int, is_helper: int) -> int:
        if is_helper:
            adopt_float_mode(crew_at + _FLOAT_MODE * WORD)
        crew, seat = words(crew_at), on_stack((crew_at, listens, 0, 0, 0))
        # In this order, and the opposite one in `dismiss`, so that one of them sees the other.
        fetch_add(crew_at + _INSIDE * WORD, 1)
        if not fetch_add(crew_at + _HALTED * WORD, 0):
            result = call(crew[_KERNEL], seat, crew[_FIRST], crew[_SECOND])
            if result and not fetch_add(crew_at + _HALTED * WORD, 1):
                crew[_RESULT] = result
        fetch_add(crew_at + _INSIDE * WORD, -1)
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
        self._helpers = 0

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

    The caller never waits for a helper to start: it takes whatever tasks are left.
    """
    attend, crew = _attendant().call, array("q", (0, 0, 0, 0, kernel.address, a, b))
    crew += _BLANK_FLOAT_MODE
    crew_at, listens = crew.buffer_info()[0], threading.get_ident() == threading.main_thread().ident
    if threads == 1:
        attend(crew_at, listens, False)
        return crew[_RESULT]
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
