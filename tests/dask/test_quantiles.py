"""Lazy medians and quantiles, which have the eager call's bits."""

import numpy as np
import pytest

import indexkit as ik

from ..support.oracle import assert_same
from .support import computed, da, dask, dk, lazy

RNG = np.random.default_rng(0)
CUBE = np.where(RNG.random((3, 12, 4)) < 0.1, np.nan, RNG.random((3, 12, 4))).astype("f4")
IDS = RNG.integers(-1, 4, (12, 4))
EDGES = {
    "ids": {"segment_ids": IDS[:, 0], "num_segments": 5},
    "a label image": {"segment_ids": IDS, "num_segments": 5},
    "offsets": {"offsets": np.array([1, 5, 5, 11])},
    "gather": {"segment_ids": IDS[:7, 0], "num_segments": 5, "gather": IDS[:7, 1]},
}


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("name", EDGES)
def test_matches_the_eager_call(name, is_lazy):
    options = {"op": ("quantile", "max", "median"), "q": [0.7, 0.1], "axis": 1, "mode": "drop"}
    options |= {"skipna": is_lazy, "fill_value": (1, 2, None)}
    edges = {k: lazy(a, 3) if is_lazy and np.ndim(a) else a for k, a in EDGES[name].items()}
    found = dk.segment_reduce(lazy(CUBE, 2), **edges, **options)
    for got, want in zip(found, ik.segment_reduce(CUBE, **EDGES[name], **options), strict=True):
        assert_same(computed(got), want)


def test_chunks_stay_within_the_configured_size():
    with dask.config.set({"array.chunk-size": "80 kB"}):
        found = dk.segment_reduce(da.ones((1000, 100), chunks=(100, 100)), [0] * 1000, op="median")
    assert found.chunks == ((1,), (10,) * 10)


def test_two_quantiles_in_one_graph_stay_apart():
    both = [dk.segment_reduce(da.arange(5), [0] * 5, op="quantile", q=q) for q in (0.25, 1)]
    assert np.concatenate(dask.compute(*both)).tolist() == [1, 4]


def test_no_edges():
    found = dk.segment_reduce(da.ones((0, 2)), np.zeros(0, int), 1, "median", fill_value=3)
    assert computed(found).tolist() == [[3, 3]]


def test_refusals():
    values = da.arange(4, chunks=2)
    with pytest.raises(ValueError, match="q must be from 0 to 1"):
        dk.segment_reduce(values, [0] * 4, op="quantile", q=2)
    with pytest.raises(TypeError, match="compute_chunk_sizes"):
        dk.segment_reduce(values[values > 0], values[values > 0], 4, "median")
