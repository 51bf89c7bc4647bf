"""The thread count."""

import contextlib
import functools
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_threads: int | None = None
_is_confined = ContextVar("indexkit is confined to one thread", default=False)


class _Call(threading.local):
    """What is known of the call that this thread is in."""

    is_on_tensors = False


this_call = _Call()


def get_num_threads() -> int:
    """The most CPU threads that one call uses.

    The default is ``INDEXKIT_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of CPUs that
    this process may use, within its container's quota. In a worker of torch's ``DataLoader`` that
    last number is 1. Calls on tensors take ``torch.get_num_threads()`` instead, unless
    `set_num_threads` or ``INDEXKIT_NUM_THREADS`` gave a count. Results do not depend on it.

    Returns
    -------
    int

    Examples
    --------
    >>> import indexkit as ik
    >>> ik.get_num_threads() >= 1
    True
    """
    if _is_confined.get():
        return 1
    if own := _threads or _own_variable():
        return own
    if this_call.is_on_tensors:
        return sys.modules["torch"].get_num_threads()
    return _openmp_variable() or (1 if _loads_data() else _usable_cpus())


def set_num_threads(n: int) -> None:
    """Set the most CPU threads that one call uses, for the whole process.

    Parameters
    ----------
    n : int
        At least 1.

    Examples
    --------
    >>> import indexkit as ik
    >>> before = ik.get_num_threads()
    >>> ik.set_num_threads(3)
    >>> ik.get_num_threads()
    3
    >>> ik.set_num_threads(before)
    """
    global _threads
    n = operator.index(n)
    if n < 1:
        raise ValueError(f"the number of threads must be at least 1, got {n}")
    _threads = n


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep this thread's calls to itself, as in a task of a scheduler that fills the cores."""
    token = _is_confined.set(True)
    try:
        yield
    finally:
        _is_confined.reset(token)


def on_tensors(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function whose launches take torch's count of threads, and may borrow its team."""
    before = this_call.is_on_tensors
    try:
        this_call.is_on_tensors = True
        return function(*args, **kwargs)
    finally:
        this_call.is_on_tensors = before


@functools.cache
def _own_variable() -> int:
    """0 if it is not set."""
    own = os.environ.get("INDEXKIT_NUM_THREADS", "").strip()
    if own and not (own.isdecimal() and int(own)):
        raise ValueError(f"INDEXKIT_NUM_THREADS must be a positive integer, got {own!r}")
    return int(own or 0)


@functools.cache
def _openmp_variable() -> int:
    """0 if it does not say. It may be a list, one count for each level of nesting."""
    text = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(text) if text.isdecimal() else 0


def _loads_data() -> bool:
    """Asked at each call, since a worker is forked from a process that is none."""
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


@functools.cache
def _usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cpus or 1, *_cpu_quotas(Path("/"))])


def _cpu_quotas(root: Path) -> Iterator[int]:
    """The limit, in CPUs rounded up, of each cgroup that holds this process, in either version."""
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(name.lstrip("/"))
            for folder in group, *group.parents:
                at = root / "sys/fs/cgroup" / controllers / folder
                with contextlib.suppress(OSError, ValueError):  # no limit reads "max" or "-1"
                    quota, period = map(int, " ".join((at / f).read_text() for f in files).split())
                    if quota > 0:
                        yield -(-quota // period)
