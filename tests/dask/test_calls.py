"""What each call promises besides its value: laziness, purity, names and errors."""

import doctest
import inspect
import operator

import numpy as np
import pytest

import indexkit as ik
from indexkit._lowering.ops import UPDATES

from ..support.oracle import assert_same
from ..support.processes import ROOT, run
from .support import computed, da, dask, dk, lazy


def every_call():
    x, i = lazy(np.arange(24.0).reshape(6, 4), (4, 3)), lazy([3, 0, 3, 1, -1, 2], 4)
    mask = x[:, 0] > 5
    return [
        dk.getitem(x, (i, [0, 1, 2, 3, 0, 1])),
        dk.getitem(x, mask),
        dk.getitem(x, np.s_[::-2, 1]),
        dk.getitem(x, ik.prepare(x.shape, [5, 0])),
        dk.getitem(x, [[i[0], 1], [2, i[1]]]),
        dk.setitem(x.copy(), i, x),
        dk.setitem(x.copy(), mask, x[:4]),
        dk.accumulate(x.astype("f4"), (..., i), 0.1, acc_dtype="f8"),
        dk.at(x)[mask].mul(2),
        dk.getitem_grad(x, i, (5, 4)),
        dk.take(x, i),
        dk.take_along_axis(x, i[:, None]),
        *dk.segment_reduce(x, i, 5, ("var", "prod"), mode="drop"),
        dk.segment_reduce(x, offsets=lazy([0, 2, 5], 2), gather=abs(i), weights=i),
        dk.segment_reduce(x, offsets=[0, 2, 5], op="argmax"),
        dk.bincount(abs(i), x[:, 0], 4),
    ]


def keys_digest():
    return dask.base.tokenize([sorted(map(str, array.dask)) for array in every_call()])


@pytest.mark.parametrize("name", dk.__all__)
def test_arguments_are_those_of_the_namesake_and_the_example_runs(name):
    def arguments(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.default) for p in found if p.name != "out"]

    assert arguments(dk) == arguments(ik)
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(dk, name), globs={}):
        runner.run(test)
    assert (runner.failures, runner.tries > 0) == (0, True)


def test_nothing_is_computed_at_the_call():
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert all(type(array) is da.Array for array in every_call())


def test_each_task_may_run_again():
    def again(key, result, graph, state, worker):
        assert dask.base.tokenize(graph[key](inputs.pop(key))) == dask.base.tokenize(result)

    def keep(key, graph, state):
        inputs[key] = {other: state["cache"][other] for other in state["dependencies"][key]}

    inputs = {}
    with dask.callbacks.Callback(pretask=keep, posttask=again):
        dask.compute(every_call(), optimize_graph=False)


def test_names_are_the_same_in_another_process():
    code = f"import sys; sys.path.append({str(ROOT)!r}); from {__name__} import keys_digest as f"
    assert run(f"{code}; print(f())", PYTHONHASHSEED=7) == keys_digest()


def test_calls_that_differ_do_not_share_tasks():
    x, i = lazy(np.arange(6.0), 4), lazy([1, 7, -1, 1], 3)
    calls = [
        lambda module, x, i, own=own: module.getitem(x, i, **own)
        for own in [
            {"mode": "wrap"},
            {"mode": "clip"},
            {"mode": "clip", "wrap_negative_indices": False},
            {"mode": "drop"},
            {"mode": "drop", "fill_value": 3},
        ]
    ]
    calls += [
        lambda module, x, i, op=op, value=value: op(module.at(x)[i])(value, mode="wrap")
        for op in map(operator.attrgetter, ("set", "add", "sub"))
        for value in (1.0, 2.0)
    ]
    together = dask.compute(*[call(dk, x, i) for call in calls])
    for call, got in zip(calls, together, strict=True):
        assert_same(got, call(ik, x.compute(), i.compute()))


def test_tasks_run_on_one_thread(monkeypatch):
    seen = []
    monkeypatch.setattr(ik._settings, "_threads", 4)
    monkeypatch.setattr(dk._reads, "getitem", lambda *a: seen.append(ik.get_num_threads()) or a[0])
    dk.getitem(lazy([1, 2], 2), ...).compute(scheduler="threads")
    assert (seen, ik.get_num_threads()) == ([1], 4)


def test_a_write_rebinds_x_and_nothing_else():
    x = lazy([1, 2, 3], 2)
    earlier, _ = x + 0, x.blocks[0]
    assert dk.setitem(x, [0], 5) is dk.accumulate(x, [2, 2], 1) is x
    assert dk.at(x)[1].add(1, copy=False) is x
    assert dk.at(x)[1].set(0).compute().tolist() == [5, 0, 5]
    assert (x.compute().tolist(), x.blocks[0].compute().tolist()) == ([5, 3, 5], [5, 3])
    assert earlier.compute().tolist() == [1, 2, 3]


def test_operands_in_memory_may_change_after_the_call():
    x, index, value, offsets = np.zeros(3), np.array([0, 2]), np.ones(2), np.array([0, 1, 2])
    results = dk.at(x)[index].add(value), dk.segment_reduce(value, offsets=offsets)
    x[:], index[:], value[:], offsets[:] = 9, 1, 9, 0
    assert [result.compute().tolist() for result in results] == [[1, 0, 1], [1, 1]]


@pytest.mark.parametrize("op", UPDATES)
@pytest.mark.parametrize("ordered", [True, False])
def test_each_op_with_many_duplicates(op, ordered):
    rng, row = np.random.default_rng(0), UPDATES[op]
    index = rng.integers(0, 4, 1200) * 5
    dtype = "f8" if "f" in row.kinds else "i8"
    x, value = [rng.uniform(0.5, 1.5, n) * (1 if dtype == "f8" else 1e6) for n in (20, 1200)]
    x, value = x.astype(dtype), value.astype(dtype)
    got = dk.accumulate(lazy(x, 8), lazy(index, 100), value, row.ufunc, deterministic=ordered)
    row.ufunc.at(x, index, value)
    np.testing.assert_allclose(computed(got), x, 0 if ordered else 1e-12)


@pytest.mark.parametrize(
    ("own", "given", "wide"),
    [
        ("f2", "f2", None),
        ("f2", "f2", "f4"),
        ("f4", "f8", None),
        ("u1", "i8", None),
        ("i8", "f8", None),
        ("i8", "i8", "f8"),
        (">c16", ">f8", None),
        ("?", "?", None),
    ],
)
def test_sums_in_mixed_dtypes(own, given, wide):
    rng = np.random.default_rng(0)
    x, index = np.full(9, 2**53 + 1 if wide == "f8" else 0).astype(own), rng.integers(0, 5, 400)
    value = (rng.normal(size=400) * 9).astype(given)
    got = dk.accumulate(lazy(x, 4), lazy(index.astype(">u2"), 90), lazy(value, 70), acc_dtype=wide)
    assert_same(computed(got), ik.accumulate(x, index, value, acc_dtype=wide))


@pytest.mark.parametrize("dtype", ["U3", "M8[s]", "i2,f4", ">i4"])
def test_any_dtype_is_moved(dtype):
    x, index = np.arange(7).astype(dtype), np.array([6, 0, 3, 0])
    got = dk.at(lazy(x, 3))[lazy(index, 3)].set(dk.getitem(lazy(x, 2), lazy(index[::-1], 2)))
    x[index] = x[index[::-1]]
    assert_same(computed(got), x)


@pytest.mark.parametrize("index", [np.s_[1:], [2, 0]], ids=str)
@pytest.mark.parametrize("given", ["f8", "U4", "O"])
def test_an_assigned_value_is_cast_as_in_numpy(index, given):
    x, row = np.zeros((3, 2), "i2"), np.array([7, -300]).astype(given)
    values = row, np.broadcast_to(row, (1, 2, 2)), lazy(row, 1)
    results = [dk.setitem(lazy(x, 2), index, value) for value in values]
    x[index] = row
    for got in results:
        assert_same(computed(got), x)


def test_a_lazy_mask_gives_unknown_chunk_sizes():
    x = lazy(np.arange(10), 4)
    kept = dk.getitem(x, x % 3 == 0)
    assert np.isnan(kept.chunks[0]).all()
    assert computed(dk.getitem(x * 2, kept)).tolist() == [0, 6, 12, 18]
    assert computed(dk.at(x)[x > 5].set(kept)).tolist() == [0, 1, 2, 3, 4, 5, 0, 3, 6, 9]
    with pytest.raises(ValueError, match="3 values to 4"):
        dk.at(x)[x > 5].set([1, 2, 3]).compute()


def test_chunks_of_unknown_size_that_differ_are_never_broadcast():
    x, places = lazy(np.zeros((4, 4)), 2), lazy(np.arange(4), 2)
    late, early = places[places > 0], places[places < 3]
    for result in dk.getitem(x, (late, early)), dk.at(x)[late, 0].add(early):
        with pytest.raises(ValueError, match=r"turned out to differ.*compute_chunk_sizes"):
            result.compute()


def test_a_lazy_mask_beside_other_arrays():
    x, rows, mask = np.arange(24).reshape(4, 6), np.array([[3], [0]]), np.arange(6) % 4 != 1
    places, true = lazy(np.arange(6), 3), lazy(True, ())
    for own, index in [
        ((rows, lazy(mask, 4)), (rows, mask)),
        ((places[places < 4], lazy(mask, 3)), (np.arange(4), mask)),
        ((true, rows, lazy(mask, 4)), (True, rows, mask)),
    ]:
        assert_same(computed(dk.getitem(lazy(x, 3), own)), x[index])
        assert_same(computed(dk.at(lazy(x, 3))[own].add(1)), ik.at(x)[index].add(1))


def test_a_lazy_mask_is_checked_beside_entries_that_are_all_dropped():
    place = dk.at(np.zeros((2, 2)))[[5, 6, 7], lazy([True, True], 1)]
    with pytest.raises(IndexError, match="shape mismatch"):
        place.set(1, mode="drop").compute()


def test_a_zarr_array_is_lazy():
    store = pytest.importorskip("zarr").create_array({}, data=np.arange(9), chunks=(4,))
    got = dk.getitem(store, [8, 0])
    store[0] = 5
    assert got.compute().tolist() == [8, 5]


X, INDEX = lazy(np.arange(6.0), 4), lazy([0, 9], 1)
REFUSED = [
    (IndexError, "out of bounds", lambda x: dk.setitem(x, [0, 6], 1)),
    (IndexError, "out of bounds", lambda x: dk.getitem(x, 6)),
    (IndexError, "too many", lambda x: dk.getitem(x, (INDEX, INDEX))),
    (IndexError, "boolean", lambda x: dk.getitem(x, INDEX > 0)),
    (IndexError, "integer", lambda x: dk.getitem(x, x)),
    (ValueError, "shape mismatch", lambda x: dk.accumulate(x, INDEX, x)),
    (ValueError, "mode", lambda x: dk.getitem(x, INDEX, mode="fill")),
    (ValueError, "op must", lambda x: dk.accumulate(x, INDEX, 1, "div")),
    (ValueError, "grad has shape", lambda x: dk.getitem_grad(x, INDEX, (6,))),
    (ValueError, "2 segments", lambda x: dk.segment_reduce(x, None, 3, offsets=lazy([0, 1, 2], 2))),
    (ValueError, "shape", lambda x: dk.bincount(np.arange(0), x)),
    (TypeError, "not supported", lambda x: dk.accumulate(x, INDEX, 1, "xor")),
    (TypeError, "acc_dtype", lambda x: dk.accumulate(x, INDEX, 1, acc_dtype="f4")),
    (TypeError, "must be a Dask array", lambda x: dk.setitem(np.zeros(6), INDEX, 1)),
    (TypeError, "out", lambda x: dk.getitem(x, INDEX, out=np.empty(2))),
    (TypeError, "object", lambda x: dk.getitem(x.astype(object), INDEX)),
    (TypeError, "NumPy arrays", lambda x: dk.getitem(da.ma.masked_less(x, 1), INDEX)),
    (TypeError, "compute_chunk_sizes", lambda x: dk.getitem(x[x > 1], INDEX)),
    (TypeError, "must be an array", lambda x: dk.getitem(x, dask.delayed(1))),
    (TypeError, "in memory", lambda x: dk.getitem(x, INDEX, mode="drop", fill_value=x[0])),
    (TypeError, "in memory", lambda x: dk.getitem(x, slice(INDEX[0], None))),
    (TypeError, "in memory", lambda x: dk.segment_reduce(INDEX, INDEX, INDEX.max() + 1)),
    (TypeError, "in memory", lambda x: dk.bincount(INDEX, minlength=INDEX.max() + 1)),
    (TypeError, "in memory", lambda x: dk.getitem_grad(INDEX, INDEX, (INDEX.max() + 1,))),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSED)
def test_refused_at_the_call(error, message, call):
    x = X.copy()
    with pytest.raises(error, match=message):
        call(x)
    assert x.name == X.name


def test_a_lazy_index_is_checked_when_it_is_computed():
    for result in dk.getitem(X, INDEX), dk.at(X)[INDEX].add(1), dk.take(X, INDEX):
        with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 6"):
            result.compute()


def test_the_top_level_calls_point_here():
    with pytest.raises(TypeError, match=r"indexkit\.dask"):
        ik.getitem(X, [0])
    with pytest.warns(UserWarning, match=r"indexkit\.dask\.take") as caught:
        assert ik.take(X, [5]).tolist() == [5]
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=r"indexkit\.dask\.segment_reduce"):
        assert ik.segment_reduce(X, [0] * 6).tolist() == [15]


def test_query_planning_is_refused_by_name():
    code = """
        import dask.array as da
        import pytest
        import indexkit.dask as dk

        x = da.arange(4)
        for call in dk.getitem, dk.take, dk.segment_reduce, lambda x, i: dk.setitem(x, i, 0):
            with pytest.raises(NotImplementedError, match="array.query-planning"):
                call(x, x)
        """
    run(code, DASK_ARRAY__QUERY_PLANNING=True)
