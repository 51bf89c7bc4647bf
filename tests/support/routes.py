"""Choose the route of small calls."""

import contextlib
from unittest import mock

from indexkit._ops.small import limits

ROUTES = ["numpy", "kernels"]


def taking(route):
    return mock.patch.object(limits, "enabled", route == "numpy")


@contextlib.contextmanager
def no_kernels():
    """Take NumPy's route, and fail if a call leaves it."""
    from indexkit._cpu import engine

    refuse = mock.Mock(side_effect=AssertionError("a kernel was asked for"))
    launches = dict.fromkeys(
        ["run", "bind", "count", "group", "fold", "bind_fold", "select", "sum_by_id"], refuse
    )
    with taking("numpy"), mock.patch.multiple(engine, **launches):
        yield
