"""Run each row of the tables in docs/migrating.md, on good indices and on bad ones."""

import re
from functools import cache

import numpy as np
import pytest

import indexkit as ik
from indexkit import aten

from ..support.processes import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")

INDICES = {"good": [4, 0, 2, 1], "negative": [4, -1, 2, 1], "too large": [4, 0, 6, 1]}
# Paddle and MindSpore are too large to test against, so NumPy says what their calls mean.
MEANINGS = {
    r"overwrite=False": "x[i] = 0; np.add.at(x, i, v)",
    r"index_sample": "weight[np.arange(len(ids))[:, None], ids]",
    r"masked_select": "x[mask]",
    r"masked_fill": "x[mask] = c",
    r"masked_scatter": "x[mask] = v[: mask.sum()]",
    r"index_fill": "x[i] = c",
    r"scatter_nd\(": "np.bincount(np.arange(n)[i], v, n)",
    r"(?<!p)add": "np.add.at(x, i, v)",
    r"scatter|put": "x[i] = v",
    r"gather|take|index_select": "x[i]",
}
# The departures that the page lists.
DOES_NOT_RAISE = r"take_along_dim|jnp|x\.at(?!.*mode=)"


INDEXING, REDUCTIONS = (
    (ROOT / "docs/migrating.md").read_text("utf-8").split("## Grouped reductions")
)


def rows(page=INDEXING):
    """Each pair of spellings, with the library of the first."""
    for origin, table in re.findall(r"^\| (\w+) \| indexkit \|\n.*\n((?:\|.*\n)+)", page, re.M):
        for row in table.splitlines():
            left, right = row.strip("| ").split(" | ")
            theirs, ours = re.findall("`(.*?)`", left), re.findall("`(.*?)`", right)
            if right.startswith("the same names in"):
                calls = [re.sub(r"^\w+", ours[0], call) for call in theirs]
                if "_" in ours:
                    theirs, calls = theirs * 2, calls + [c.replace("(", "_(", 1) for c in calls]
                ours = calls
            for pair in zip(theirs, ours * len(theirs) if len(ours) == 1 else ours, strict=True):
                is_heavy = origin in ("PyTorch", "JAX", "torch_scatter")
                yield pytest.param(origin, *pair, marks=[pytest.mark.slow] * is_heavy)


@cache
def modules(origin):
    """The names that a library's rows use, and how it takes an array."""
    names = {"np": np, "ik": ik, "indexkit": ik, "aten": aten}
    if origin == "PyTorch":
        torch = pytest.importorskip("torch")
        pytest.importorskip("indexkit.nn")
        return names | {"torch": torch, "F": torch.nn.functional}, torch.from_numpy
    if origin == "JAX":
        jax = pytest.importorskip("jax")
        return names | {"jax": jax, "jnp": jax.numpy}, jax.numpy.asarray
    return names, np.asarray


def outcome(code, origin, indices):
    """What the code gives, or else what it leaves in `x`; or the type of its error."""
    names, convert = modules(origin)
    i, x = np.array(indices), np.arange(6, dtype="f4")
    arrays = {
        "x": np.arange(216.0).reshape(6, 6, 6) if "j]" in code else x,
        "i": i,
        "j": i[::-1].copy(),
        "points": i[:, None],
        "ids": np.tile(i, (6, 1)),
        "v": np.array([9, -2, 3, 0.5], "f4"),
        "weight": np.arange(36, dtype="f4").reshape(6, 6),
        "mask": x % 2 == 1,
    }
    if "[None, i]" in code:
        arrays["x"] = arrays["weight"]
    names = names | {name: convert(array) for name, array in arrays.items()}
    names |= {"n": 6, "shape": (6,), "axis": 0, "dim": 0, "c": 7.0}
    try:
        result = (exec if " = " in code else eval)(code, names)
    except (IndexError, ValueError, RuntimeError) as error:
        return type(error)
    return np.asarray(names["x"] if result is None else result).tolist()


@pytest.mark.parametrize("kind", INDICES)
@pytest.mark.parametrize(("origin", "theirs", "ours"), list(rows()))
def test_a_row(origin, theirs, ours, kind, route):
    if origin in ("Paddle", "MindSpore"):
        theirs = next(code for pattern, code in MEANINGS.items() if re.search(pattern, theirs))
    got = outcome(ours, origin, INDICES[kind])
    if kind == "too large" and re.search(DOES_NOT_RAISE, theirs):
        assert got is IndexError
        return
    want = outcome(theirs, origin, INDICES[kind])
    if origin == "PyTorch" and want is RuntimeError:
        assert got in (IndexError, ValueError, RuntimeError)
    else:
        assert got == want
    assert isinstance(got, list) or kind != "good"


def test_every_library_has_rows():
    assert {row.values[0] for row in rows()} == {"NumPy", "PyTorch", "JAX", "Paddle", "MindSpore"}
