"""The guard around each use of another library's private interface."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_TESTED = {
    "numba": "0.61 to 0.68",
    "numba-cuda": "0.30",
    "torch": "2.8 to 2.16",
    "dask": "2025.5 to 2026.11",
}


@contextmanager
def private_api(library: str, purpose: str, optional: bool = False) -> Iterator[None]:
    """Name the supported versions if the block fails as a changed interface would.

    If the work is `optional`, that is a warning, and the call goes on without it.
    """
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        message = (
            f"indexkit cannot {purpose} with this version of {library} ({error}); "
            f"it supports {library} {_TESTED[library]}"
        )
        if not optional:
            raise RuntimeError(message) from error
        warnings.warn(message, RuntimeWarning, stacklevel=3)
