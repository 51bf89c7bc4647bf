"""Worker processes on the loopback address give NumPy's bits, even if one of them is lost."""

import os

import numpy as np
import pytest

import indexkit as ik

from ..support.oracle import assert_same
from .support import da, dask, dk

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

# A worker that compiles on a busy machine may be silent for long.
PATIENT = {
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    "distributed.scheduler.worker-ttl": None,
}
SIZE, CHUNK = 40_000, 2500


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        dask.config.set(PATIENT),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # else its HTTP takes port 8787
            local_directory=tmp_path_factory.mktemp("workers"),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def inputs():
    rng = np.random.default_rng(0)
    x, value = rng.normal(size=(2, SIZE)) * 10.0 ** rng.integers(9, size=(2, SIZE))
    return x, rng.integers(0, SIZE // 10, SIZE) * 10, value


def test_each_kind_of_call(client):
    x, index, value = inputs()
    own_x, own_index, own_value = [da.from_array(array, CHUNK) for array in (x, index, value)]
    np.add.at(added := x.copy(), index, value)
    assigned = x.copy()
    assigned[index] = value
    pairs = [
        (dk.getitem(own_x, own_index), x[index]),
        (dk.getitem(own_x, own_value > 0), x[value > 0]),
        (
            dk.segment_reduce(own_x, index % 7, op="median"),
            ik.segment_reduce(x, index % 7, 7, "median"),
        ),
        (dk.take(x, own_index), x[index]),
        (dk.at(own_x)[own_index].set(own_value), assigned),
        (dk.at(own_x)[index].add(own_value), added),
        (dk.bincount(own_index, own_value, SIZE), np.bincount(index, value, SIZE)),
    ]
    for size in 7, SIZE:
        with dask.config.set({"array.chunk-size": 32 * CHUNK}):
            spread = dk.segment_reduce(own_value, own_index % size, size, "std")
        pairs.append((spread, spread.compute(scheduler="synchronous")))
    for got, want in pairs:
        assert_same(client.compute(got).result(), want)


def test_a_selection_travels_to_a_worker(client):
    x, index, _ = inputs()
    assert_same(client.submit(ik.getitem, x, ik.prepare(x.shape, index)).result(), x[index])


class DiesOnce(distributed.WorkerPlugin):
    """Ends the first worker that finishes a fold, with the parcels that it holds."""

    def __init__(self, marker):
        self.marker = marker

    def transition(self, key, start, finish, **_):
        if (start, finish) == ("executing", "memory") and "fold" in str(key):
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)


def test_a_worker_is_lost_in_mid_run(client, tmp_path):
    x, index, value = inputs()
    own_x, own_index, own_value = [da.from_array(array, CHUNK) for array in (x, index, value)]
    result = dk.getitem(dk.accumulate(own_x, own_index, own_value), own_index)
    before = set(client.nthreads())
    client.register_plugin(DiesOnce(tmp_path / "died"))
    got = client.compute(result, optimize_graph=False).result()
    assert len(before - set(client.nthreads())) == 1
    np.add.at(x, index, value)
    assert_same(got, x[index])
