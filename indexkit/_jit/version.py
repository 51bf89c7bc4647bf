"""A user's `cache=True` function holds our code, and Numba watches only the user's file.

So our code carries a stamp, which Numba pickles with it, and which is checked when that is loaded.
A call pays nothing, and the error cannot be lost inside a `prange`.
"""

import functools
import sys
import traceback

from .._cache import source_digest

_JIT = __name__.rpartition(".")[0]


@functools.cache
def _version() -> tuple[str, str]:
    """The digest tells checkouts of one release apart. A frozen copy has the number alone."""
    release = sys.modules[_JIT.rpartition(".")[0]].__version__
    return release, source_digest("")


class Stamp:
    def __init__(self, version: tuple[str, str] | None = None) -> None:
        if version not in (None, _version()):
            raise _stale(_cache_being_loaded() or "Numba's cache")

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Stamp, (_version(),)


class MissingModules:
    """The last finder. A cache that asks for a module that we lack is of another version too."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith(f"{_JIT}.") and (cache := _cache_being_loaded()):
            raise _stale(cache)


def _cache_being_loaded() -> str | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "numba.core.caching":
            return getattr(frame.f_locals.get("self"), "_index_path", None)
    return None


def _stale(cache: str) -> RuntimeError:
    return RuntimeError(
        f"a cache=True function was compiled under another version of indexkit; clear its cache: "
        f"delete {cache}"
    )
