import pytest
from hypothesis import HealthCheck, settings

import indexkit as ik

from .libraries import libraries_for

# Seeded, and with no deadline, since a first call compiles.
settings.register_profile(
    "indexkit",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("indexkit")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "simulator"],
        default="cpu",
        help="where the tests that take `library` run",
    )


def pytest_generate_tests(metafunc):
    if "library" in metafunc.fixturenames:
        found = libraries_for(metafunc.config.getoption("--device"))
        metafunc.parametrize("library", found, ids=[library.name for library in found])


@pytest.fixture(params=[1, 2, 5], ids="{}threads".format)
def threads(request):
    before = ik.get_num_threads()
    ik.set_num_threads(request.param)
    yield request.param
    ik.set_num_threads(before)
