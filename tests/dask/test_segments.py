"""Segment reductions on any chunking, against the same call in memory."""

from dataclasses import replace

import numpy as np
import pytest

import indexkit as ik
from indexkit._numerics.primitives import select
from indexkit._numerics.reductions import REDUCTIONS
from indexkit._numerics.rules import Reduction, Rule, Split

from ..support.oracle import assert_same
from .support import computed, da, dask, dk, lazy, maybe_lazy

OPS = [name for name, row in REDUCTIONS.items() if not row.takes_q]


def assert_close(got, want):
    """Other chunks may round differently, in double precision."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got, want, max(1e-11, np.finfo(want.dtype).eps), 1e-12)


def drawn(rng, op):
    """Values, and the other arguments."""
    edges = (6, 5) if rng.random() < 0.3 else (30,)
    before, after = [[(), (3,)][rng.integers(2)] for _ in range(2)]
    mode = str(rng.choice(["raise", "drop", "clip"]))
    reach = 0 if mode == "raise" else 2
    options = {"num_segments": 9, "op": op, "axis": len(before), "mode": mode, "ddof": 1}
    options["wrap_negative_indices"] = mode == "raise" or rng.random() < 0.5
    if len(edges) == 1 and rng.random() < 0.3:
        options["offsets"] = np.sort(rng.integers(0, 31, 10))
    else:
        options["segment_ids"] = rng.integers(-2, 6, edges) + reach * rng.integers(0, 3, edges)
    rows = edges
    if rng.random() < 0.4:
        options["gather"], rows = rng.integers(0, 7 + reach, edges), (7,)
    if rng.random() < 0.4 and op not in ("mean", "median"):
        shape = edges + (before + after)[: rng.integers(3)]
        options["weights"] = rng.random([1 if rng.random() < 0.2 else n for n in shape])
    if rng.random() < 0.3:
        options["fill_value"] = 1
    values = rng.normal(size=before + rows + after) * 10
    if (dtype := rng.choice(["f8", "f4", "i8"])) != "i8":
        values[rng.random(values.shape) < 0.1] = np.nan
        options["skipna"] = rng.random() < 0.5
    return values.astype(dtype), options


def check(op, seeds):
    for seed in seeds:
        rng = np.random.default_rng([seed, *op.encode()])
        values, options = drawn(rng, op)
        want = ik.segment_reduce(values, **options)
        options = {name: maybe_lazy(rng, item, 3) for name, item in options.items()}
        with dask.config.set({"array.chunk-size": rng.choice(["96B", "400B", "1MB"]).item()}):
            got = computed(dk.segment_reduce(maybe_lazy(rng, values, 3), **options))
        assert_close(got, want)


@pytest.mark.parametrize("op", OPS)
def test_each_op(op):
    check(op, range(2))


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_each_op_with_more_draws(op):
    check(op, range(2, 12))


@pytest.mark.parametrize("op", OPS)
def test_no_edges_no_segments_or_no_features(op):
    for shape, size in ((0, 2), 3), ((0,), 0), ((4, 0), 3):
        values, ids = np.ones(shape), np.zeros(shape[0], int)
        for skipna, keys in (False, lazy(ids, 3)), (True, lazy(ids, 3)), (False, ids):
            got = dk.segment_reduce(lazy(values, 2), keys, size, op, skipna=skipna)
            assert_same(computed(got), ik.segment_reduce(values, ids, size, op, skipna=skipna))


@pytest.mark.parametrize("op", ["sum", "mean", "first"])
@pytest.mark.parametrize(("dtype", "wide"), [("f2", None), ("f4", "f8"), ("c8", None), ("?", None)])
def test_dtypes_and_selections(op, dtype, wide):
    rng = np.random.default_rng(0)
    values, ids = rng.normal(size=(40, 2)).astype(dtype), ik.prepare((6,), rng.integers(0, 5, 90))
    options = {"op": op, "gather": ik.prepare((40, 2), rng.integers(0, 40, 90)), "acc_dtype": wide}
    got = dk.segment_reduce(lazy(values, 17), ids, **options)
    assert_close(computed(got), ik.segment_reduce(values, ids, **options))


def test_bfloat16():
    dtype = pytest.importorskip("ml_dtypes").bfloat16
    got = dk.segment_reduce(lazy(np.array([256, 1, 1, 3], dtype), 1), [0, 0, 0, 1])
    assert (got.dtype, computed(got).tolist()) == (dtype, [258, 3])


def test_a_variance_whose_first_term_is_far_from_the_rest():
    values, ids = np.random.default_rng(0).normal(1e9, 1, 9000), np.arange(9000) % 2
    values[0] = 0
    got = computed(dk.segment_reduce(lazy(values, 2000), lazy(ids, 3000), 2, "var"))
    assert_close(got, ik.segment_reduce(values, ids, 2, "var"))
    np.testing.assert_allclose(got, values.reshape(-1, 2).var(axis=0), 1e-9)


@pytest.mark.parametrize(
    ("dtype", "acc", "big"), [("f8", None, 1e200), ("c16", None, 1e200), ("f4", "f4", 1e30)]
)
@pytest.mark.parametrize("copies", [1, 3000], ids=["small", "kernel"])
def test_a_product_survives_a_chunk_that_overflows(dtype, acc, big, copies):
    columns = [[-3, 0, big, big], [1 / big, 1, big, big], [1, 0, np.inf, 1], [1, 0, np.nan, 1]]
    values, ids = np.tile(np.array(columns, dtype).T, copies), [0] * 4
    got = computed(dk.segment_reduce(lazy(values, (2, -1)), ids, 2, "prod", acc_dtype=acc))
    assert got[0, 0] == 0
    assert_close(got, ik.segment_reduce(values, ids, 2, "prod", acc_dtype=acc))


def test_sums_have_numpys_bits():
    rng = np.random.default_rng(0)
    ids, weights = rng.integers(0, 7, 500), rng.normal(size=500) * 10.0 ** rng.integers(9, size=500)
    for own in None, weights:
        want = np.bincount(ids, own, 9)
        terms = None if own is None else lazy(own, 37)
        assert_same(computed(dk.bincount(lazy(ids, 60), terms, 9)), want)
        assert_same(computed(dk.bincount(ids, terms)), want[:7])


def test_operands_of_unknown_length():
    values, ids = lazy(np.arange(20.0), 6), lazy(np.arange(20) % 4, 6)
    got = dk.segment_reduce(values[ids > 0], ids[ids > 0], 4, "mean")
    np.testing.assert_equal(computed(got), [np.nan, 9, 10, 11])


def of_unknown_length(array, chunks):
    """Its chunks lose their last rows."""
    ends = np.cumsum(chunks)
    padded = lazy(
        np.insert(array, ends, 0, axis=0), (tuple(n + 1 for n in chunks), *array.shape[1:])
    )
    return padded[lazy(np.insert(np.ones(len(array), bool), ends, False), padded.chunks[:1])]


@pytest.mark.parametrize(
    ("op", "skipna", "cuts"),
    [
        ("argmax", False, [(3, 0, 5), (3, 0, 5), (3, 0, 5)]),
        ("last", True, [(3, 0, 5), (1, 7), (8,)]),
        ("var", False, [(3, 5), (3, 5)]),
        ("logsumexp", True, [(3, 5), (8,), None]),
        ("sum", False, [None, None, (3, 5)]),
    ],
)
def test_any_mixture_of_known_and_unknown_lengths(op, skipna, cuts):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(8, 2)), np.arange(8) % 3, rng.normal(size=8)][: len(cuts)]
    arrays[0][7, 0] = np.nan
    given = [of_unknown_length(a, cut) if cut else a for a, cut in zip(arrays, cuts, strict=True)]

    def call(library, values, ids, weights=None):
        return library.segment_reduce(values, ids, 4, op, weights=weights, skipna=skipna)

    assert_close(computed(call(dk, *given)), call(ik, *arrays))


def test_an_unknown_length_is_checked_and_never_broadcast():
    one, two = [of_unknown_length(np.zeros(n, int), (n,)) for n in (1, 2)]
    for op, values, ids, weights in [
        ("count", one, two, None),
        ("sum", one, two, None),
        ("sum", one, [0, 0], None),
        ("sum", two, two, one),
    ]:
        with pytest.raises(ValueError, match="turned out to differ"):
            dk.segment_reduce(values, ids, 1, op, weights=weights).compute()


def test_a_count_checks_a_lazy_gather():
    with pytest.raises(IndexError, match="index 9"):
        dk.segment_reduce(np.ones(3), [0, 0], op="count", gather=lazy([0, 9], 1)).compute()


@pytest.mark.parametrize("chunks", [(0, 1), (1, 0, 0)], ids=str)
@pytest.mark.parametrize("row", [1, 9])
def test_a_lone_edge_among_empty_chunks_is_gathered_or_dropped(row, chunks):
    edges = {"segment_ids": [0], "gather": [row]}
    want = ik.segment_reduce([1.0, 2.0], op="mean", mode="drop", **edges)
    for name, array in edges.items():
        own = edges | {name: lazy(array, (chunks,))}
        got = dk.segment_reduce([1.0, 2.0], num_segments=1, op="mean", mode="drop", **own)
        assert_same(computed(got), want)


def test_lazy_offsets_are_checked_across_an_empty_chunk():
    def reduced(offsets):
        return computed(dk.segment_reduce(np.ones(6), offsets=lazy(offsets, ((0, 2, 0, 1),))))

    assert reduced([0, 4, 5]).tolist() == [4, 1]
    with pytest.raises(ValueError, match=r"must not decrease, but offsets\[1\] is 5"):
        reduced([0, 5, 4])


def test_a_label_image_prepared_for_the_result():
    values, ids = np.ones((2, 2, 3)), ik.prepare((2, 3), np.eye(2, dtype=int))
    assert_same(computed(dk.segment_reduce(values, ids)), ik.segment_reduce(values, ids))


def test_refusals():
    ids = da.from_array([0, 5, -1], 2)
    for call in lambda: dk.segment_reduce(ids, ids), lambda: dk.bincount(ids):
        with pytest.raises(TypeError, match=r"num_segments|minlength"):
            call()
    with pytest.raises(ValueError, match="shape"):
        dk.segment_reduce(np.ones(4), ids, 9)
    with pytest.raises(ValueError, match="negative"):
        dk.bincount(ids, minlength=9).compute()
    with pytest.raises(IndexError, match=r"index 5.*minlength"):
        dk.bincount(ids[:2], minlength=3).compute()
    for offsets, message in [
        ([0, 5, 4], r"must not decrease, but offsets\[1\] is 5"),
        ([3, 2, 4], "must not decrease"),
        ([-1, 2], "within the 6 edges"),
        ([0, 2, 7], "within the 6 edges"),
    ]:
        with pytest.raises(ValueError, match=message):
            dk.segment_reduce(np.ones(6), offsets=lazy(offsets, 2)).compute()


@pytest.fixture(params=["1MB", "64B"], ids=["one cell", "many cells"])
def _any_cells(request):
    with dask.config.set({"array.chunk-size": request.param}):
        yield


DAYS = np.array(["2020-03-01", "NaT", "2020-01-01", "2021-01-01"], "M8[D]")
# Values, ids, other arguments, and the right result.
MEANINGS = {
    "narrow sum": (np.uint8([200, 100]), [0, 0], {}, np.uint64([300, 0, 0])),
    "bool sum": ([True] * 3, [1, 1, 1], {}, [0, 3, 0]),
    "float32 sum": (np.float32([2**24, 1, 1, 1, 1]), [0] * 5, {}, np.float32([2**24 + 4, 0, 0])),
    "missing key": ([1, 2], [-1, 0], {"mode": "drop"}, [2, 0, 0]),
    "clipped key": ([1, 2], [-1, 0], {"mode": "clip"}, [3, 0, 0]),
    "wrapped key": ([1, 2], [-1, 0], {"wrap_negative_indices": True}, [2, 0, 1]),
    "bool ids": ([1, 2, 4], [True, False, True], {}, [2, 5, 0]),
    "average": ([10, 20], [0, 0], {"op": "average", "weights": [1, 3]}, [17.5, np.nan, np.nan]),
    "scaled": ([10, 20], [0, 0], {"op": "scaled_mean", "weights": [1, 3]}, [35, np.nan, np.nan]),
    "frequencies": ([0, 4], [1, 1], {"op": "var", "weights": [1, 3]}, [np.nan, 3, np.nan]),
    "latest": (DAYS, [0, 0, 0, 2], {"op": "max", "skipna": True}, DAYS[[0, 1, 3]]),
    "NaT": (DAYS, [0, 0, 1, 2], {"op": "min"}, DAYS[[1, 2, 3]]),
    "gathered": (DAYS, [0, 2], {"op": "last", "gather": [3, 9], "mode": "drop"}, DAYS[[3, 1, 1]]),
    "days": (DAYS, [0, 0, 0, 2], {"op": "count"}, [3, 0, 1]),
    "map": (np.ones((2, 2)), [[0, 1], [1, 1]], {"weights": [[1], [10]]}, [1.0, 21, 0]),
    "tie in a map": ([[0, 1], [1, 0]], [[0, 0], [0, 0]], {"op": "argmax"}, [1, -1, -1]),
}


@pytest.mark.usefixtures("_any_cells")
@pytest.mark.parametrize(("values", "ids", "options", "want"), MEANINGS.values(), ids=MEANINGS)
def test_meanings(values, ids, options, want):
    for given in ids, lazy(ids, 1):
        got = dk.segment_reduce(lazy(values, 1), given, 3, **options)
        np.testing.assert_array_equal(computed(got), want, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"op": "total"},
        {"op": ()},
        {"ddof": "1"},
        {"axis": (0, 1)},
        {"axis": 2},
        {"mode": "skip"},
        {"num_segments": -1},
        {"offsets": np.array([0, 3])},
        {"segment_ids": np.array([0, 1])},
        {"segment_ids": np.array([0.0, 1, 1])},
        {"segment_ids": np.array([0, -1, 1])},
        {"segment_ids": ik.prepare((2,), [0, -1, 1])},
        {"segment_ids": None, "offsets": np.array([0, 2, 1])},
        {"gather": np.array([0, -1, 1])},
        {"weights": np.ones(2)},
        {"weights": np.ones(3), "op": "mean"},
        {"weights": np.array([1, 1, -1]), "op": "std"},
        {"weights": np.array([1, 1, -1]), "op": "std", "segment_ids": [0, 0, 9], "mode": "drop"},
        {"fill_value": 0.5},
        {"fill_value": (0, 0, 0), "op": ("min", "max")},
        {"acc_dtype": "i1"},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_bad_argument_gives_the_eager_error(options):
    options = {"values": np.arange(3), "segment_ids": [0, 1, 1], "num_segments": 2} | options
    with pytest.raises((TypeError, ValueError, IndexError)) as eager:
        ik.segment_reduce(**options)
    chunked = {name: lazy(a, 2) if type(a) is np.ndarray else a for name, a in options.items()}
    for given in options, chunked:
        with pytest.raises(eager.type) as error:
            dk.segment_reduce(**given).compute()
        assert str(error.value) == str(eager.value)


@pytest.mark.parametrize("size", [5, 3000])
def test_each_of_a_tuple_has_its_own_bits_on_any_scheduler(size):
    rng, ops, fills = np.random.default_rng(0), ("sum", "prod", "std", "argmax"), (7, None, 0, None)
    values, ids = rng.normal(size=4000), rng.integers(0, size, 4000)
    operands = lazy(values, 200), lazy(ids, 200), size + 1
    with dask.config.set({"array.chunk-size": "4KiB"}):
        together = dask.compute(
            *dk.segment_reduce(*operands, ops, fill_value=fills), scheduler="threads"
        )
        for op, fill, got in zip(ops, fills, together, strict=True):
            assert_same(got, dk.segment_reduce(*operands, op, fill_value=fill).compute())
            assert_close(got, ik.segment_reduce(values, ids, size + 1, op, fill_value=fill))


def _last_positive(terms):
    def merge(state, other):
        return (select(state[0] < other[0], other[0], state[0]),)

    def step(state, term, weight, edge):
        return merge(state, (select(term > 0, edge, -1),))

    rule = Rule((np.int64(-1),), step, lambda state, given: state[0], merge, Split.ANYWHERE)
    return rule._replace(edge_fields=(0,))


@pytest.mark.usefixtures("_any_cells")
def test_a_new_row_works_if_it_can_merge(monkeypatch):
    row = Reduction("last_positive", _last_positive, empty=-1, result=np.int64)
    serial = {"merge": None, "split": Split.NEVER}
    other = replace(row, name="serial", rule=lambda terms: row.rule(terms)._replace(**serial))
    for own in row, other:
        monkeypatch.setitem(REDUCTIONS, own.name, own)
    operands = lazy([1.0, 1, 1, -1, 1, -1], 2), lazy([0, 1, 0, 0, 1, 2], 4), 3
    assert computed(dk.segment_reduce(*operands, row.name)).tolist() == [2, 4, -1]
    with pytest.raises(NotImplementedError, match=r"serial.*no merge"):
        dk.segment_reduce(*operands, other.name)


def test_a_count_loads_no_values():
    values = lazy(np.ones(4), 2).map_blocks(lambda _: pytest.fail("loaded"), meta=np.ones(0))
    assert computed(dk.segment_reduce(values, [0, 1, 1, 1], op="count")).tolist() == [1, 3]


def test_a_mask_behind_a_plain_meta_is_refused():
    masked = np.ma.masked_equal([1.0, -999, 3, 5], -999)
    readings = da.from_array(masked, 2, asarray=False, meta=np.ndarray)
    with pytest.raises(TypeError, match="mask"):
        dk.segment_reduce(readings, [0, 0, 0, 1], 2, "mean").compute()
