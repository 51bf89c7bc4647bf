"""The tests that take `library`, on the CUDA kernels under Numba's simulator."""

import pytest

from ..support.mock_card import needs_numba_cuda
from ..support.processes import ROOT, finish, start


@pytest.mark.slow
@needs_numba_cuda
def test_the_kernels_pass_the_shared_tests(request):
    if request.config.getoption("--device") != "cpu":
        pytest.skip("this starts another run")
    # The simulator replaces numba.cuda, so it needs a process of its own.
    options = "--device=simulator", "-k", "simulator", "-q", "-x", "-p", "no:cacheprovider"
    finish(start("-m", "pytest", ROOT / "tests", *options, NUMBA_ENABLE_CUDASIM=1))
