"""Run the grouped reductions of docs/migrating.md."""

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
    "torch_scatter": {"torch": "torch"},
}


def arrays():
    """Group 3 is empty, and group 1 has nothing but gaps."""
    rng = np.random.default_rng(0)
    i = rng.permutation(np.repeat([0, 1, 2, 4], 6))
    v, table = rng.standard_normal(24), rng.standard_normal((3, 24))
    return {
        "i": i,
        "j": rng.integers(0, 24, 24),
        "v": v,
        "gappy": np.where((i == 1) | (v > 1), np.nan, v),
        "table": table,
        "src": table.T - 5,
        "image": v.reshape(4, 6),
        "labels": i.reshape(4, 6),
        "starts": np.array([2, 3, 11]),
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
        own = torch.where((index == torch.arange(dim_size)[:, None])[..., None], src, -torch.inf)
        best, places = own.max(1)
        return scatter("amax")(src, index, dim, dim_size), places.where(best.isfinite(), len(src))

    def scatter_softmax(src, index, dim):
        return src.exp() / scatter("sum")(src.exp(), index, dim, len(src))[index]

    def segment_csr(src, indptr, reduce):
        return scatter(reduce)(src, torch.repeat_interleave(indptr.diff()), 0, len(indptr) - 1)

    others = {call.__name__: call for call in (scatter_max, scatter_softmax, segment_csr)}
    return {"scatter_sum": scatter("sum"), "scatter_mean": scatter("mean"), **others}


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize(("origin", "theirs", "ours"), list(rows(REDUCTIONS)))
def test_a_row(origin, theirs, ours, route):
    names = {name: pytest.importorskip(module) for name, module in MODULES[origin].items()}
    names |= {"np": np, "ik": ik, "n": 5, "c": 7.0, **arrays()}
    names["names"] = np.array(["d", "b", None, "", "a"])[names["i"]]
    if origin == "numpy_groupies":
        names["aggregate"] = names["npg"].aggregate_np
    if origin == "torch_scatter":
        names |= {name: names["torch"].from_numpy(array) for name, array in arrays().items()}
        names |= like_torch_scatter(names["torch"])
    got, want = (np.asarray(eval(code, names)) for code in (ours, theirs))
    np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)


def test_every_library_has_rows():
    assert {row.values[0] for row in rows(REDUCTIONS)} == set(MODULES)
