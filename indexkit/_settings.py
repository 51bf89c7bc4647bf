"""The thread count."""

import operator
import os

_threads: int | None = None


def get_num_threads() -> int:
    """The most CPU threads that one call uses.

    The default is ``INDEXKIT_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of CPUs that
    this process may use. Results do not depend on it.

    Returns
    -------
    int

    Examples
    --------
    >>> import indexkit as ik
    >>> ik.get_num_threads() >= 1
    True
    """
    global _threads
    if _threads is None:
        _threads = _default_threads()
    return _threads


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


def _default_threads() -> int:
    own = os.environ.get("INDEXKIT_NUM_THREADS", "").strip()
    if own and not (own.isdecimal() and int(own)):
        raise ValueError(f"INDEXKIT_NUM_THREADS must be a positive integer, got {own!r}")
    # OpenMP's variable may be a list, one count for each level of nesting.
    text = own or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if text.isdecimal() and int(text):
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
