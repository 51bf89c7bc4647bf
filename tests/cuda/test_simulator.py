"""Under `NUMBA_ENABLE_CUDASIM=1`, Numba's device arrays go to the CPU engine."""

import pytest

from ..support.mock_card import needs_numba_cuda
from ..support.processes import run


@pytest.mark.slow
@needs_numba_cuda
def test_simulated_arrays_are_read_written_and_reduced():
    code = """
        import sys
        import numpy as np
        from numba import cuda
        import indexkit as ik

        x, index = cuda.to_device(np.arange(4.0)), cuda.to_device(np.array([3, 0, 3]))
        ik.accumulate(x, index, [10.0, 20.0, 30.0])
        ik.setitem(ik.getitem(x, np.s_[1:3]), [0], -1.0)
        mask = cuda.to_device(np.array([True, True, False, True]))
        for result in ik.getitem(x, mask), ik.segment_reduce(x, [0, 1, 1, 0], 2, "mean"):
            assert type(result) is type(x)
            print(result.copy_to_host().tolist())
        assert "indexkit._cuda" not in sys.modules
    """
    assert run(code, NUMBA_ENABLE_CUDASIM=1).splitlines() == ["[20.0, -1.0, 43.0]", "[31.5, 0.5]"]
