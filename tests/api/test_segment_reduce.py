from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import indexkit as ik

from ..support.memory import warm_peak_bytes
from ..support.segment_reference import OPS, PADDED, assert_matches, graph, put, reduced, reference

AWKWARD = [0.0, 1.0, 1.0, -2.0, np.float32(0.1), 3e4, -3e4, np.inf, -np.inf, -np.inf, np.nan]


@st.composite
def cases(draw):
    edges, size = draw(st.integers(0, 12)), draw(st.integers(0, 5))
    gathers = draw(st.booleans())
    rows = draw(st.integers(1, 4)) if gathers else edges
    numbers = st.sampled_from(AWKWARD)

    def indices(limit):
        return arrays(np.int64, edges, elements=st.integers(-1, limit - 1), fill=st.nothing())

    features = draw(st.sampled_from([(3,), (2, 2), (0,)]))
    options = {
        "gather": draw(indices(rows)) if gathers else None,
        "weights": draw(st.none() | arrays(np.float32, edges, elements=st.integers(-2, 2))),
        "fill_value": draw(st.none() | st.just(7)),
    }
    values = draw(arrays(np.float32, (rows, *features), elements=numbers, fill=st.nothing()))
    return values, draw(indices(size)), size, options


@pytest.mark.parametrize("op", OPS)
def test_matches_the_reference(library, op):
    @settings(max_examples=5 if library.is_slow else 60)
    @given(cases())
    def check(case):
        values, ids, size, options = case
        actual = reduced(library, values, ids, size, op, **options, **PADDED)
        assert_matches(actual, reference(values, ids, size, op, **options), op)

    check()


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("sum", [-np.inf, 2e30, np.nan, 7, 0]),
        ("prod", [np.inf, np.inf, np.nan, 9, 1]),
        ("mean", [-np.inf, 1e30, np.nan, 7 / 3, np.nan]),
        ("min", [-np.inf, 1e30, np.nan, 1, np.inf]),
        ("max", [-np.inf, 1e30, np.nan, 3, -np.inf]),
        ("argmin", [0, 2, 5, 7, -1]),
        ("argmax", [0, 2, 5, 8, -1]),
        ("logsumexp", [-np.inf, 1e30, np.nan, np.log(np.e + 2 * np.e**3), -np.inf]),
    ],
)
def test_infinite_large_nan_tied_and_empty_segments(library, op, expected):
    column = np.float32([-np.inf, -np.inf, 1e30, 1e30, 1, np.nan, np.nan, 1, 3, 3])
    values = np.repeat(column[:, None], 3, axis=1)
    actual = reduced(library, values, [0, 0, 1, 1, 2, 2, 2, 3, 3, 3], 5, op)
    np.testing.assert_allclose(actual.T, [expected] * 3, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logsumexp_is_accurate_over_the_whole_range_of_exp(library, dtype):
    gaps = np.geomspace(1e-6, 900, 30 if library.is_slow else 3000)
    values = np.stack([np.zeros_like(gaps), -gaps]).astype(dtype).reshape(-1, 3)
    ids = np.tile(np.arange(len(values) // 2), 2)
    actual = reduced(library, values, ids, len(ids) // 2, "logsumexp")
    expected = np.logaddexp(0, values[len(ids) // 2 :].astype(np.float64))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 33, 64, 65, 200])
def test_a_weighted_sum_in_single_precision_is_add_at(library, threads, width):
    if library.is_slow and (threads > 1 or width > 33):
        pytest.skip("softcard is too slow")
    edges, size = (20, 4) if library.is_slow else (130_000 * 3 // (width + 2), 700)
    values, ids, gather, weights = graph(edges, 300, size, (width,))
    ids[::3] = 2  # one segment far longer than a thread's share
    expected = np.zeros((size, width), np.float32)
    np.add.at(expected, ids, weights[:, None] * values[gather])
    options = {"gather": gather, "weights": weights, "acc_dtype": "f4"}
    assert_matches(reduced(library, values, ids, size, **options), expected)


def test_threads_split_the_columns_of_a_lone_segment(threads):
    values, ids, gather, weights = graph(400, 50, 1, (5000,))
    actual = ik.segment_reduce(values, ids, 1, gather=gather, weights=weights)
    assert_matches(actual, reference(values, ids, 1, gather=gather, weights=weights))


@pytest.mark.parametrize("fill_value", [None, -5.0])
def test_a_few_empty_segments_of_a_large_result_are_filled(fill_value):
    values, ids, gather, weights = graph(15_000, 50, 5000, (64,))
    options = {"gather": gather, "weights": weights, "fill_value": fill_value}
    actual = ik.segment_reduce(values, ids, 5000, **options)
    assert_matches(actual, reference(values, ids, 5000, **options))


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("bool", "sum"),
        ("bool", "argmin"),
        ("int8", "prod"),
        ("int8", "argmax"),
        ("uint8", "max"),
        ("int32", "scaled_mean"),
        ("int16", "logsumexp"),
        ("int64", "max"),
        ("uint64", "min"),
        ("float64", "sum"),
        ("complex64", "prod"),
        ("complex128", "scaled_mean"),
    ],
)
def test_dtypes(library, dtype, op):
    values, ids, gather, weights = graph(14, 14, 8, (5,), dtype)
    for options in {}, {"gather": gather, "weights": weights}:
        actual = reduced(library, values, ids, 9, op, **options)
        assert_matches(actual, reference(values, ids, 9, op, **options), op)


@pytest.mark.parametrize(
    ("values_dtype", "weights_dtype"), [("f4", "f8"), ("i2", "f4"), ("f4", "?")]
)
def test_values_and_weights_promote_as_in_numpy(library, values_dtype, weights_dtype):
    values, ids, _, weights = graph(9, 9, 3, (3,), np.float64)
    values, weights = (values * 4).astype(values_dtype), weights.astype(weights_dtype)
    actual = reduced(library, values, ids, 3, weights=weights)
    assert_matches(actual, reference(values, ids, 3, weights=weights))


def test_float16_sums_in_float32(library):
    values = np.float16([2048, 1, 1, 1, 1])
    assert_matches(reduced(library, values, [0] * 5, 1), np.float16([2052]))
    assert_matches(reduced(library, np.float16([6e4, 6e4]), [0, 0], 1, "mean"), np.float16([6e4]))


def test_bfloat16_sums_in_float32():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    ones = np.ones(1000, bfloat16)
    result = ik.segment_reduce(ones, np.zeros(1000, int), 2, weights=ones)
    assert (result.dtype, result.tolist()) == (bfloat16, [1000, 0])
    assert ik.segment_reduce(ones[:1], [0], 2, "min").tolist() == [1, np.inf]


def test_torch_bfloat16_sums_in_float32():
    torch = pytest.importorskip("torch")
    ones = torch.ones(1000, dtype=torch.bfloat16)
    result = ik.segment_reduce(ones, np.zeros(1000, int), 2, weights=ones)
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [1000, 0])


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "stepped": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "spaced rows": lambda a: np.repeat(a, 2, axis=0)[::2],
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("rows", [4, 12])
def test_any_layout(library, layout, rows):
    values, ids, gather, weights = map(layout, graph(12, rows, 4, (3, 3)))
    if not library.supports(values.dtype):
        pytest.skip("the library has no such dtype")
    options = {"gather": gather, "weights": weights}
    assert_matches(
        reduced(library, values, ids, 4, **options), reference(values, ids, 4, **options)
    )


@pytest.mark.parametrize("dtype", ["i1", "u1", "u2", "i4", "u8"])
def test_any_index_dtype(library, dtype):
    values, ids, gather, _ = graph(9, 5, 4)
    actual = reduced(library, values, ids.astype(dtype), 4, gather=gather.astype(dtype))
    assert_matches(actual, reference(values, ids, 4, gather=gather))


def test_lists_tuples_and_ranges():
    actual = ik.segment_reduce([1.0, 2.0], (1, 1), 2, gather=range(2), weights=[2, 3])
    assert actual.tolist() == [0, 8]
    assert ik.segment_reduce([], [], 2, "max").tolist() == [-np.inf] * 2


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"mode": "wrap"}, [0, 100, 11]),
        ({"mode": "clip", "wrap_negative_indices": True}, [0, 0, 210]),
        ({"mode": "drop", "wrap_negative_indices": True}, [0, 0, 10]),
        ({"mode": "drop"}, [0, 0, 0]),
        ({"mode": "clip"}, [10, 0, 101]),
    ],
)
def test_the_mode_governs_both_indices(library, bounds, expected):
    values = np.float32([1, 10, 100])
    actual = reduced(library, values, [-1, 4, 2], 3, gather=[1, -1, 3], **bounds)
    assert actual.tolist() == expected


@pytest.mark.parametrize("op", ["sum", "argmax"])
@pytest.mark.parametrize("features", [(), (0,)])
def test_a_bad_index_is_named(library, op, features):
    values = np.ones((2, *features), np.float32)
    with pytest.raises(IndexError, match=r"index 3 .* size 3"):
        reduced(library, values, [0, 3], 3, op)
    with pytest.raises(IndexError, match=r"index -3 .* size 2"):
        reduced(library, values, [0, 1], 3, op, gather=[0, -3])
    with pytest.raises(IndexError, match="size 0"):
        reduced(library, values, [0, 0], 0, op, mode="clip")
    with pytest.raises(IndexError, match="size 0"):
        reduced(library, values[:0], [0], 1, op, gather=[0], mode="wrap")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"op": "sub"}, ValueError, "op must be one of 'sum'"),
        ({"mode": "fill"}, ValueError, "mode must be"),
        ({"num_segments": -1}, ValueError, "num_segments"),
        ({"num_segments": 2**63}, ValueError, "num_segments"),
        ({"num_segments": 2**62}, ValueError, "too large"),
        ({"num_segments": 2**56}, MemoryError, None),
        ({"num_segments": 2.0}, TypeError, "num_segments must be an integer"),
        ({"segment_ids": [0]}, ValueError, "values has 2 rows"),
        ({"segment_ids": [[0, 1]]}, ValueError, "must match"),
        ({"segment_ids": 0}, ValueError, "one axis"),
        ({"segment_ids": [0.0, 1.0]}, IndexError, "integer"),
        ({"gather": [True, False]}, TypeError, "gather must hold integers"),
        ({"segment_ids": slice(None)}, TypeError, "must hold integers"),
        ({"segment_ids": ik.IntArray((2,))}, TypeError, "must hold integers"),
        ({"segment_ids": [0, 2**70]}, IndexError, "out of bounds"),
        ({"segment_ids": ik.prepare((4,), [0, 1])}, ValueError, "prepared for shape"),
        ({"segment_ids": ik.prepare((3, 2), np.s_[:, [0, 1]])}, TypeError, "first axis"),
        ({"segment_ids": ik.prepare((3, 2), np.s_[[0, 1], :1])}, TypeError, "Selection of one"),
        ({"segment_ids": ik.prepare((3, 2), np.s_[..., [0, 1]])}, TypeError, "first axis"),
        ({"gather": ik.prepare((9,), [0, 8])}, ValueError, "prepared for shape"),
        ({"gather": [0]}, ValueError, "gather has shape"),
        ({"weights": [1.0] * 3}, ValueError, "weights has shape"),
        ({"weights": ["a", "b"]}, TypeError, "weights has dtype"),
        ({"values": 1.0}, ValueError, "at least one axis"),
        ({"values": np.array([None, None])}, TypeError, "values has dtype object"),
        ({"values": [1j, 2j], "op": "argmax"}, TypeError, "no order"),
        ({"fill_value": [1, 2]}, ValueError, "scalar"),
        ({"fill_value": np.nan, "op": "argmax"}, ValueError, "cannot hold fill_value nan"),
    ],
)
def test_bad_arguments(change, error, message):
    arguments = {"values": np.ones((2, 2)), "segment_ids": [0, 1], "num_segments": 3} | change
    with pytest.raises(error, match=message):
        ik.segment_reduce(**arguments)


def test_a_vast_broadcast_index_is_refused_without_a_walk():
    ids = np.broadcast_to(0, 2**55)
    with pytest.raises(MemoryError):
        ik.segment_reduce(np.ones(1), ids, 1, gather=ids)


@pytest.mark.parametrize("whole_shape", [False, True])
@pytest.mark.parametrize("op", ["sum", "argmax"])
def test_selections_serve_as_either_index(library, whole_shape, op):
    values, ids, gather, weights = graph(12, 5, 4, (3,))
    ids[3] = gather[7] = -1
    features = (3,) * whole_shape
    segments = ik.prepare((4, *features), put(library, ids), **PADDED)
    # One Selection meets several partners, and must not answer with an earlier one's grouping.
    for partner in gather, gather[::-1].copy(), gather:
        rows = ik.prepare((5, *features), put(library, partner), **PADDED)
        expected = reference(values, ids, 4, op, partner, weights)
        for pair in (segments, rows), (segments, rows), (segments, partner), (ids, rows):
            options = {"gather": pair[1], "weights": weights, **PADDED}
            assert_matches(reduced(library, values, pair[0], 4, op, **options), expected)


@pytest.mark.parametrize("width", [1, 33])
def test_a_selection_alone_is_shared_with_accumulate(library, width):
    values, ids, _, _ = graph(9, 9, 4, (width,))
    values = values.astype(np.float64)
    expected = reference(values, ids, 4)
    segments = ik.prepare((4, width), put(library, ids))
    assert_matches(reduced(library, values, segments, 4), expected)
    total = library.put(np.zeros((4, width)))
    assert_matches(library.get(ik.accumulate(total, segments, library.put(values))), expected)


def test_a_broadcast_selection(library):
    segments = ik.prepare((3,), put(library, np.broadcast_to(np.int64(1), 4)))
    actual = reduced(library, np.float32([1, 2]), segments, 3, gather=[0, 1, 1, 0])
    assert actual.tolist() == [0, 6, 0]


def test_threads_share_a_selection():
    values, ids, gather, weights = graph(20_000, 99, 50, (7,))
    segments = ik.prepare((50,), ids)
    partners = [np.roll(gather, k) for k in range(4)]
    prepared = [ik.prepare((99,), partner) for partner in partners]

    def run(rows):
        return ik.segment_reduce(values, segments, 50, gather=rows, weights=weights)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, prepared * 5))
    for result, partner in zip(results, partners * 5, strict=True):
        assert_matches(result, run(partner))


def test_unordered_sums_are_right(library):
    values, ids, _, _ = graph(12, 12, 4, (3,), np.int32)
    assert_matches(reduced(library, values, ids, 4, deterministic=False), reference(values, ids, 4))


@pytest.mark.parametrize("gathers", [False, True])
def test_memory_follows_edges_not_edges_times_features(gathers):
    edges, width = 20_000, 200
    values, ids, gather, weights = graph(edges, 50 if gathers else edges, 50, (width,))
    values = np.asfortranarray(values)
    options = {"gather": gather if gathers else None, "weights": weights}

    def run():
        result = ik.segment_reduce(values, ids, 50, **options)
        if gathers:
            ik.segment_reduce_grad(result, values, ids, "max", **options)

    peak = warm_peak_bytes(run)
    assert peak < edges * width * values.itemsize / 10
