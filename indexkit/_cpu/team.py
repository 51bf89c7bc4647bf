"""Torch's team of OpenMP threads, where a launch may borrow it.

Those threads spin for a while after each of torch's operators, so any others would fight them for
the cores. Only GNU's runtime is used, which is that of torch's wheels for Linux.
"""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

from .._loading import FIRST_PROCESS
from .._settings import this_call

# Linux's flag for a process that was forked and has not started another program since.
_FORKED = 0x40
_FLAGS_FIELD = 6  # of /proc/self/stat, counted from the end of the program's name


def team_size() -> int:
    """The threads that the present call may borrow, its own included; or 0."""
    may_borrow = this_call.is_on_tensors and runtime()
    return sys.modules["torch"].get_num_threads() if may_borrow else 0


@cache
def runtime() -> tuple[int, ...]:
    """The addresses of the functions that start and end a parallel region, if they are safe.

    In a forked child they would wait for ever for the threads of its parent.
    """
    torch = sys.modules["torch"]
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_FLAGS_FIELD])
        # A look-up from torch's own library finds the copy that torch itself is linked to.
        library = ctypes.CDLL(torch._C.__file__)
        functions = library.GOMP_parallel_start, library.GOMP_parallel_end
    except (OSError, AttributeError):
        return ()
    is_gnu = torch.backends.openmp.is_available() and not hasattr(library, "__kmpc_fork_call")
    if not is_gnu or flags & _FORKED or os.getpid() != FIRST_PROCESS:
        return ()
    return tuple([ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=runtime.cache_clear)
