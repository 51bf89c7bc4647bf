"""Segment reductions on any chunking, against the same call in memory."""

import numpy as np
import pytest

import indexkit as ik
from indexkit._numerics.reductions import REDUCTIONS

from ..support.oracle import assert_same
from .support import computed, da, dask, dk, lazy, maybe_lazy

OPS = [name for name, row in REDUCTIONS.items() if row.rule]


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
    if rng.random() < 0.4 and op != "mean":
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
        for skipna in False, True:
            got = dk.segment_reduce(lazy(values, 2), lazy(ids, 3), size, op, skipna=skipna)
            assert_same(computed(got), ik.segment_reduce(values, ids, size, op, skipna=skipna))


@pytest.mark.parametrize("op", ["sum", "mean", "first"])
@pytest.mark.parametrize(("dtype", "wide"), [("f2", None), ("f4", "f8"), ("c8", None), ("?", None)])
def test_dtypes_and_selections(op, dtype, wide):
    rng = np.random.default_rng(0)
    values, ids = rng.normal(size=(40, 2)).astype(dtype), ik.prepare((6,), rng.integers(0, 5, 90))
    options = {"op": op, "gather": ik.prepare((40, 2), rng.integers(0, 40, 90)), "acc_dtype": wide}
    got = dk.segment_reduce(lazy(values, 17), ids, **options)
    assert_close(computed(got), ik.segment_reduce(values, ids, **options))


def test_a_variance_whose_first_term_is_far_from_the_rest():
    values, ids = np.random.default_rng(0).normal(1e9, 1, 9000), np.arange(9000) % 2
    values[0] = 0
    got = computed(dk.segment_reduce(lazy(values, 2000), lazy(ids, 3000), 2, "var"))
    assert_close(got, ik.segment_reduce(values, ids, 2, "var"))
    np.testing.assert_allclose(got, values.reshape(-1, 2).var(axis=0), 1e-9)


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
        ([0, 5, 4], "must not decrease"),
        ([3, 2, 4], "must not decrease"),
        ([-1, 2], "outside the 6 edges"),
        ([0, 2, 7], "outside the 6 edges"),
    ]:
        with pytest.raises(ValueError, match=message):
            dk.segment_reduce(np.ones(6), offsets=lazy(offsets, 2)).compute()
