"""The gridding example: a whole run, its sums, and stores that it cannot use."""

import runpy
import sys

import numpy as np
import pytest

from ..support.oracle import assert_same
from ..support.processes import ROOT, finish, start
from .support import dask

zarr = pytest.importorskip("zarr")
pytest.importorskip("matplotlib")

GRIDDING = ROOT / "examples/gridding.py"
gridding = runpy.run_path(str(GRIDDING))


def store(path, **columns):
    group = zarr.open_group(path, mode="w")
    for name, column in columns.items():
        group.create_array(name, data=np.asarray(column))
    return path


@pytest.mark.slow
def test_it_runs_without_a_store(tmp_path):
    output = finish(start(GRIDDING, "--plot", tmp_path / "plot.png"))
    assert "100% Completed" in output
    assert "4,000,000 of 4,000,000 points" in output
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_it_agrees_with_a_histogram(tmp_path):
    x, y, value = np.random.default_rng(0).normal(size=(3, 1000))
    x[:3], value[3] = [np.nan, np.inf, 1], np.nan
    columns = gridding["open_columns"](store(tmp_path, a=x, b=y, c=value), ["a", "b", "c"])
    assert gridding["extent_of"](*columns[:2]) == [x[2:].min(), x[2:].max(), y.min(), y.max()]
    sums, counts = dask.compute(*gridding["grid"](*columns, [-1, 1, -2, 2], 8))
    x[3] = np.inf
    for got, weights in (sums, value), (counts.astype(float), None):
        assert_same(got, np.histogram2d(y, x, 8, [(-2, 2), (-1, 1)], weights=weights)[0])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "absent"),
        ({"x": [1], "y": [1]}, "no array 'value'"),
        ({"x": [1, 2], "y": [1], "value": [1]}, "one axis of one length"),
        ({"x": [1j], "y": [1], "value": [1]}, "real numbers"),
        ({"x": [], "y": [], "value": []}, "no points"),
        ({"x": [1, 1], "y": [1, 2], "value": [1, 2]}, "from 1.0 to 1.0; see --extent"),
    ],
)
def test_bad_stores(tmp_path, monkeypatch, columns, message):
    path = store(tmp_path, **columns) if columns else tmp_path / "absent"
    monkeypatch.setattr(sys, "argv", ["gridding.py", str(path)])
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        gridding["main"]()
