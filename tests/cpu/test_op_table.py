"""An op is a row and a scalar function; and another library's private interface may change."""

import numpy as np
import pytest

import indexkit as ik
from indexkit._lowering import ops
from indexkit._numerics.combine import select

from ..support.processes import run


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("row", [(), (19,)])
def test_a_new_op_is_one_row_and_one_scalar_function(monkeypatch, threads, dtype, row):
    def distance(x, v):
        return select(x < v, v - x, x - v)

    monkeypatch.setitem(ops.UPDATES, "distance", ops.Op("distance", distance, kinds="if"))
    rng = np.random.default_rng(0)
    index, values = rng.integers(0, 5000, 20_000), rng.integers(0, 99, (20_000, *row)).astype(dtype)
    want = np.zeros((5000, *row), dtype)
    for place, value in zip(index, values, strict=True):
        want[place] = abs(want[place] - value)
    assert np.array_equal(ik.accumulate(np.zeros_like(want), index, values, "distance"), want)
    with pytest.raises(TypeError, match="'distance' is not supported"):
        ik.accumulate(np.zeros(3, "u1"), [0], 1, "distance")


def test_a_change_to_numbas_caching_costs_only_the_cache(tmp_path):
    code = """
        import warnings, numba.core.compiler, numpy as np, indexkit as ik
        del numba.core.compiler.CompileResult._reduce
        with warnings.catch_warnings(record=True) as caught:
            print(ik.getitem(np.arange(3), np.full(10**6, 2)).sum(), caught[0].message)
    """
    output = run(code, NUMBA_CACHE_DIR=tmp_path)
    assert output.startswith("2000000 indexkit cannot cache kernels")
    assert "it supports numba 0.61" in output
