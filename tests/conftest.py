import os

import pytest
from hypothesis import HealthCheck, settings

import indexkit as ik

from .support.libraries import libraries_for
from .support.routes import ROUTES, limits, taking

pytest.register_assert_rewrite("tests.support.oracle")

# Most tests are small, and are here for the kernels. With 0 they test the route through NumPy.
limits.enabled = os.environ.setdefault("INDEXKIT_ALWAYS_KERNELS", "1") == "0"

EXAMPLES = {"cpu": 60, "cuda": 150, "softcard": 12}


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "softcard"],
        default="cpu",
        help="where the tests that take `library` run",
    )
    parser.addoption(
        "--examples",
        type=int,
        help="hunt for faults with this many fresh examples in each Hypothesis test",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "large: tests kernels, so one fast library is enough")
    libraries_for(config.getoption("--device"))  # before a test module imports numba.cuda
    examples = config.getoption("--examples")
    # Seeded unless hunting, and with no deadline, since a first call compiles.
    settings.register_profile(
        "indexkit",
        max_examples=examples or EXAMPLES[config.getoption("--device")],
        derandomize=not examples,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("indexkit")


def pytest_generate_tests(metafunc):
    if "library" in metafunc.fixturenames:
        found = libraries_for(metafunc.config.getoption("--device"))
        if metafunc.definition.get_closest_marker("large"):
            found = found[:1]
        metafunc.parametrize("library", found, ids=[library.name for library in found])


@pytest.fixture(params=ROUTES)
def route(request):
    with taking(request.param):
        yield request.param


@pytest.fixture(params=[1, 2, 5], ids="{}threads".format)
def threads(request):
    before = ik.get_num_threads()
    ik.set_num_threads(request.param)
    yield request.param
    ik.set_num_threads(before)
