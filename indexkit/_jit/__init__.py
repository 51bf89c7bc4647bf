"""The calls that work inside a user's own `@njit` function.

They are registered when Numba first compiles anything. An entry point could do that only for an
installed package, and not for a vendored, renamed or frozen one.
"""

import functools
import sys
from typing import Any

from .._private import private_api
from .version import MissingModules

_EVENTS = "numba.core.event"


@functools.cache
def register() -> None:
    with private_api("numba", "work inside @njit"):
        from numba.core.registry import cpu_target

    from . import indexing, segments  # noqa: F401

    # The compile that is under way has already looked for overloads.
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()


def register_when_needed() -> None:
    """This does not import Numba, which the program may do later or never."""
    sys.meta_path.append(MissingModules())
    if not _listens():
        sys.meta_path.insert(0, _ImportWatcher())


def _listens() -> bool:
    """Listen to Numba's compiler, if enough of Numba has been imported."""
    events: Any = sys.modules.get(_EVENTS)
    if not (hasattr(events, "Listener") and hasattr(events, "register")):
        return False

    class Registrar(events.Listener):
        def on_start(self, event: object) -> None:
            register()

        def on_end(self, event: object) -> None:
            pass

    events.register("numba:run_pass", Registrar())
    return True


class _ImportWatcher:
    """A finder that finds nothing. It stays, since leaving would make an import skip the next."""

    _is_done = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if not self._is_done and name.startswith("numba."):
            self._is_done = _listens()
