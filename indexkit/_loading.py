"""Keep forks and signals out of imports and compiles, which cannot be taken up again halfway."""

import contextlib
import ctypes
import logging  # noqa: F401 (first, so that a fork takes its lock after ours: imports need it)
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

# The process that imported the package. Any other that has it was forked.
FIRST_PROCESS = os.getpid()
_import_lock = threading.RLock()
# A fork waits for these, in this order, since the threads that hold them are not in its child.
locks: list[contextlib.AbstractContextManager[Any]] = []
_held = contextlib.ExitStack()
# Room for any system's `struct sigaction`.
_ACTION_BYTES = 256


def _before_fork() -> None:
    _held.enter_context(_import_lock)
    # The user's own function may be compiling, before an engine has added to `locks`.
    numba_locks = sys.modules.get("numba.core.compiler_lock")
    _held.enter_context(getattr(numba_locks, "global_compiler_lock", contextlib.nullcontext()))
    for lock in locks:
        _held.enter_context(lock)


def _after_fork() -> None:
    _held.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


@contextlib.contextmanager
def importing() -> Iterator[None]:
    with signals_deferred(), _import_lock:
        yield


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Python's signal handlers run when the block has ended."""
    handlers: dict[int, Any] = {
        number: handler
        for number in signal.valid_signals()
        if callable(handler := signal.getsignal(number))
    }
    arrived: dict[int, FrameType | None] = {}
    is_over = False

    def defer(number: int, frame: FrameType | None) -> None:
        if is_over:  # an exception from one restored handler leaves the others like this
            handlers[number](number, frame)
        else:
            arrived[number] = frame

    try:
        _install(dict.fromkeys(handlers, defer))
        yield
    finally:
        is_over = True
        _install(handlers)
        for number, frame in arrived.items():
            handlers[number](number, frame)


def _install(handlers: dict[int, Any]) -> None:
    with contextlib.suppress(ValueError):  # not the main thread, so no handler can run here
        for number, handler in handlers.items():
            with _system_action_kept(number):
                signal.signal(number, handler)


@contextlib.contextmanager
def _system_action_kept(number: int) -> Iterator[None]:
    """`signal.signal` would also remove a handler that a C library has put before Python's."""
    if os.name != "posix":
        yield
        return
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_ACTION_BYTES)
    sigaction(number, None, action)
    try:
        yield
    finally:
        sigaction(number, action, None)
