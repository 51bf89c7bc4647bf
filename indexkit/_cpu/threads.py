"""Share a kernel between threads.

Numba's own threading layers kill forked children or abort on two callers, so this is a plain pool.
"""

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

# Work for one thread, in nanoseconds, below which waking it costs more than it saves.
_WORTH_A_THREAD = 100_000


def threads_for(nanoseconds: float, allowed: int) -> int:
    return max(1, min(allowed, int(nanoseconds / _WORTH_A_THREAD)))


@lru_cache(maxsize=1)
def _pool() -> ThreadPoolExecutor:
    # Threads start only as they are needed, so the limit is never the cost.
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 8), thread_name_prefix="indexkit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share(kernel: Callable[..., int], args: tuple[int, ...], threads: int, keep: Any) -> None:
    """Run a kernel that claims its own tasks, here and on `threads - 1` helpers.

    The caller never waits for a helper to start: it takes whatever tasks are left. Helpers hold
    `keep`, the owners of the memory, in case an interrupt takes the caller away.
    """
    held = [keep]
    helpers = []
    with contextlib.suppress(RuntimeError):  # no thread can start once Python is shutting down
        for _ in range(threads - 1):
            helpers.append(_pool().submit(_help, kernel, args, held))
    kernel(*args)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    held.clear()


def _help(kernel: Callable[..., int], args: tuple[int, ...], held: list[Any]) -> None:
    if keep := held.copy():
        kernel(*args)
        keep.clear()
