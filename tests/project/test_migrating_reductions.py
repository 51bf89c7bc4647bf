"""Run the grouped reductions of docs/migrating.md against the libraries that they replace."""

import re

import numpy as np
import pytest

import indexkit as ik

from .test_migrating import REDUCTIONS, rows

# The modules that each library's rows use, by the names that they use.
MODULES = {
    "NumPy": {},
    "SciPy": {"ndimage": "scipy.ndimage"},
    "pandas": {"pd": "pandas"},
    "numpy_groupies": {"npg": "numpy_groupies"},
    "JAX": {"jax": "jax"},
    "MindSpore": {},
    "torch_scatter": {"torch": "torch"},
}
NARROW = "bools", "uint8"
KINDS = "floats", *NARROW, "missing key"
# MindSpore is too large to test against, so NumPy says what its call means.
MINDSPORE = "np.bincount(i[i >= 0], v[i >= 0], n)"
# The differences that the page lists: in these kinds of input, a pattern of the other library's
# call, and what must replace it to give our result.
DEPARTURES = [
    (KINDS, r"np.add.reduceat.*", r"np.where(is_empty, 0, \g<0>)"),
    (KINDS, r"np.maximum.reduceat.*", r"np.where(is_empty, lowest, \g<0>)"),
    (KINDS, r"ndimage.median.*", r"np.where(np.arange(n) == 3, np.nan, \g<0>)"),
    (NARROW, r"maximum_position\(image", r"\g<0> - np.arange(24).reshape(4, 6) / 100"),
    (NARROW, r"groups.max\(\)", r"\g<0>.astype(float).fillna(0)"),
    (["bools"], r"groups(?=.quantile)", "(column * 1.0).groupby(keys, observed=False)"),
    (NARROW, r"jax.ops.segment_sum\(v", r"\g<0>.astype(int)"),
    (NARROW, r"(scatter_(sum|mean|softmax)|segment_csr)\(src(?=,)", r"\g<0>.double()"),
]


def arrays(kind):
    """Group 3 is empty. Of floats, group 1 has nothing but gaps. Sums of uint8 pass 255."""
    rng = np.random.default_rng(0)
    i = rng.permutation(np.repeat([0, 1, 2, 4], 6))
    table = rng.standard_normal((3, 24))
    if kind == "bools":
        table = table > -0.5
    if kind == "uint8":
        table = rng.integers(250, 256, table.shape, np.uint8)
    if kind == "missing key":
        i[[0, 7]] = -1
    v = table[0]
    return {
        "i": i,
        "j": rng.integers(0, 24, 24),
        "v": v,
        "w": rng.random(24),
        "gappy": v if kind in NARROW else np.where((i == 1) | (v > 1), np.nan, v),
        "table": table,
        "src": table.T if kind in NARROW else table.T - 5,
        "image": v.reshape(4, 6),
        "labels": i.reshape(4, 6),
        "starts": np.array([2, 3, 3, 11]),
        "is_empty": np.array([False, True, False, False]),
        "indptr": np.array([0, 3, 3, 24]),
    }


def like_torch_scatter(torch):
    """It has no wheels, and takes minutes to build."""

    def scatter(reduce):
        def call(src, index, dim, dim_size):
            spread, out = index[:, None].expand_as(src), src.new_zeros(dim_size, src.shape[1])
            return out.scatter_reduce(dim, spread, src, reduce, include_self=False)

        return call

    def scatter_max(src, index, dim, dim_size):
        is_own = (index == torch.arange(dim_size)[:, None])[..., None]
        best, places = torch.where(is_own, src.double(), -torch.inf).max(1)
        return scatter("amax")(src, index, dim, dim_size), places.where(best.isfinite(), len(src))

    def scatter_softmax(src, index, dim):
        if not src.is_floating_point():
            raise ValueError("it takes only floats")
        return src.exp() / scatter("sum")(src.exp(), index, dim, len(src))[index]

    def segment_csr(src, indptr, reduce):
        return scatter(reduce)(src, torch.repeat_interleave(indptr.diff()), 0, len(indptr) - 1)

    others = {call.__name__: call for call in (scatter_max, scatter_softmax, segment_csr)}
    return {"scatter_sum": scatter("sum"), "scatter_mean": scatter("mean"), **others}


def names_for(origin, kind):
    names = {name: pytest.importorskip(module) for name, module in MODULES[origin].items()}
    names |= {"np": np, "ik": ik, "n": 5, "c": 1, **arrays(kind)}
    names["lowest"] = 0 if kind in NARROW else -np.inf
    if origin == "pandas":
        column = names["pd"].Series(names["gappy"])
        keys = names["pd"].Categorical.from_codes(names["i"], list("abcde"))
        names |= {"column": column, "keys": keys, "groups": column.groupby(keys, observed=False)}
    if origin == "numpy_groupies":
        names["aggregate"] = names["npg"].aggregate_np
    if origin == "torch_scatter":
        names |= {name: names["torch"].from_numpy(array) for name, array in arrays(kind).items()}
        names |= like_torch_scatter(names["torch"])
    return names


def outcome(code, names):
    """The result as float64, or None if the call is refused."""
    try:
        result = eval(code, names)
    except (IndexError, ValueError, TypeError, RuntimeError):
        return None
    parts = [np.asarray(part) for part in result] if isinstance(result, tuple) else result
    return np.asarray(parts).astype(float)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("origin", "theirs", "ours"), list(rows(REDUCTIONS)))
def test_a_row(origin, theirs, ours, kind, route):
    names = names_for(origin, kind)
    meant = theirs = MINDSPORE if origin == "MindSpore" else theirs
    for kinds, pattern, replacement in DEPARTURES:
        if kind in kinds:
            meant = re.sub(pattern, replacement, meant)
    got, want = outcome(ours, names), outcome(meant, names)
    if want is None:
        assert kind == "missing key"
        assert got is None
        return
    # JAX computes in float32.
    np.testing.assert_allclose(got, want, rtol=1e-5 if origin == "JAX" else 1e-11, strict=True)
    if meant != theirs:
        assert not np.array_equal(outcome(theirs, names), want, equal_nan=True), "no departure"


def test_every_library_has_rows():
    assert {row.values[0] for row in rows(REDUCTIONS)} == set(MODULES)
