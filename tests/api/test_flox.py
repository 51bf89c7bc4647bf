"""`indexkit.flox.aggregation`, against flox's own reductions."""

import pickle
import warnings

import numpy as np
import pytest

flox = pytest.importorskip("flox")
da = pytest.importorskip("dask.array")

from indexkit.flox import aggregation  # noqa: E402

OPS = ["sum", "mean", "var", "std", "min", "max", "median"]
NAMES = ["count", *OPS, *[f"nan{op}" for op in OPS]]
MERGED = [name for name in NAMES if "median" not in name]
GROUPS = np.arange(7)
OPTIONS = [
    {},
    {"expected_groups": GROUPS},
    {"expected_groups": GROUPS, "fill_value": -7},
    {"expected_groups": GROUPS, "fill_value": np.nan, "min_count": 3},
    {"expected_groups": np.array([-1, 0, 2, 3, 9]), "isbin": True, "fill_value": 0},
]


def sample(dtype):
    """Group 2 has only NaNs in one row, 3 and 6 are absent, and the last chunk has no label."""
    rng = np.random.default_rng(0)
    labels = np.append(rng.choice([0, 1, 2, 4, np.nan], 29), [5] + [np.nan] * 10)
    values = (rng.random((3, 40)) * 100).astype(dtype)
    if values.dtype.kind in "fc":
        values[0, labels == 2] = values[1, ::5] = np.nan
    return values, labels


def compare(name, values, *labels, **options):
    with warnings.catch_warnings(action="ignore"):
        expected = np.asarray(flox.groupby_reduce(values, *labels, func=name, **options)[0])
    ours = pickle.loads(pickle.dumps(aggregation(name)))
    actual = flox.groupby_reduce(values, *labels, func=ours, **options)[0]
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("name", NAMES)
def test_in_memory(name, dtype):
    for options in OPTIONS:
        compare(name, *sample(dtype), **options)


@pytest.mark.parametrize("method", ["map-reduce", "cohorts"])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("name", MERGED)
def test_chunked(name, dtype, method):
    values, labels = sample(dtype)
    for options in OPTIONS[:4]:
        if method == "cohorts" and options is OPTIONS[1]:
            continue  # flox refuses that
        compare(name, da.from_array(values, (3, 5)), labels, method=method, **options)


@pytest.mark.parametrize("name", NAMES)
def test_whole_groups_in_each_chunk(name):
    values = da.from_array(sample("f8")[0], (2, 10))
    compare(name, values, np.arange(40) // 5, method="blockwise")


@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanstd", "nanmax", "count"])
def test_several_keys_a_map_of_labels_and_lazy_labels(name):
    values, labels = sample("f8")
    compare(name, values, labels, np.arange(40) % 2)
    cube, regions = values.reshape(3, 5, 8), labels.reshape(5, 8)
    for array in cube, da.from_array(cube, 3):
        compare(name, array, regions)
        compare(name, array, regions, axis=-1, expected_groups=GROUPS, fill_value=-1)
    chunked = da.from_array(values[:, :30], 10), da.from_array(labels[:30], 10)
    compare(name, *chunked, expected_groups=GROUPS, fill_value=-1)
    if name != "nanstd":  # flox's own needs the groups too
        compare(name, *chunked)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("sum", "?"),
        ("mean", "?"),
        ("nanmean", "c8"),
        ("max", "u8"),
        ("max", "u1"),
        ("min", "M8[s]"),
    ],
)
def test_other_dtypes(name, dtype):
    values, labels = sample("i8")
    for array in values.astype(dtype), da.from_array(values.astype(dtype), 10):
        expected = flox.groupby_reduce(array, labels, func=name)[0]
        actual = flox.groupby_reduce(array, labels, func=aggregation(name))[0]
        np.testing.assert_array_almost_equal(
            *[np.asarray(a).astype("c16") for a in (actual, expected)], 4
        )
        assert actual.dtype == expected.dtype


def test_a_count_of_dates_is_a_number():
    values, labels = sample("i8")
    compare("count", values.astype("M8[s]"), labels)


@pytest.mark.parametrize("chunks", [None, 6])
def test_sums_of_large_integers_do_not_wrap_on_their_way_to_floats(chunks):
    def reduced(name, values, **options):
        array = da.from_array(values, chunks) if chunks else values
        found = flox.groupby_reduce(array, np.zeros(12, int), func=aggregation(name), **options)
        return np.asarray(found[0])[0]

    days = np.arange("2020-01-01", "2020-01-13", dtype="M8[D]").astype("M8[ns]")
    assert abs(reduced("mean", days) - np.datetime64("2020-01-06T12")) < np.timedelta64(1, "us")
    assert reduced("nanmean", np.full(12, 2**62)) == 2.0**62
    assert reduced("sum", np.full(12, 2**62), dtype="f8") == 12 * 2.0**62


def test_ddof_and_dtype():
    values, labels = sample("f4")
    for array in values, da.from_array(values, 10):
        compare("nanstd", array, labels, finalize_kwargs={"ddof": 1})
        compare("nanmean", array, labels, dtype=np.float64)


def test_two_variances_in_one_graph_stay_apart():
    values, labels = da.arange(4.0, chunks=2), np.zeros(4)
    both = [
        flox.groupby_reduce(values, labels, func=aggregation("var"), finalize_kwargs={"ddof": k})[0]
        for k in (0, 2)
    ]
    assert np.concatenate(da.compute(*both)).tolist() == [1.25, 2.5]


def test_a_chunked_variance_survives_a_large_mean():
    values = 1e9 + np.random.default_rng(0).standard_normal(1000)
    found = flox.groupby_reduce(da.from_array(values, 70), np.zeros(1000), func=aggregation("var"))
    np.testing.assert_allclose(found[0], values.var(), rtol=1e-7)


def test_an_unknown_name():
    with pytest.raises(ValueError, match=r"one of 'count'.*got 'mode'"):
        aggregation("mode")


@pytest.mark.parametrize("name", ["min", "nanmin", "max", "nanmax"])
def test_an_absent_group_of_unsigned_integers(name):
    pixels, labels, groups = np.array([7, 9], np.uint8), np.array([0, 2]), np.arange(3)
    ours, theirs = [
        flox.groupby_reduce(pixels, labels, func=func, expected_groups=groups)[0]
        for func in (aggregation(name), name)
    ]
    np.testing.assert_array_equal(ours, theirs, strict=True)
