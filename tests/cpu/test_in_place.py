"""Large slice assignments that shift or cast, with no copy of the value."""

import warnings

import numpy as np
import pytest

import indexkit as ik

from ..support.memory import peak_bytes
from ..support.oracle import assert_same
from .test_guard_pages import guarded

N = 100_000
S = np.s_


@pytest.mark.parametrize("shape", [(N,), (N // 4, 4)])
@pytest.mark.parametrize(
    ("to", "source"),
    [
        (S[1:], S[:-1]),
        (S[:-7], S[7:]),
        (S[2::2], S[:-2:2]),
        (S[::2], S[1::2]),
        (S[-2::-1], S[:0:-1]),
        (S[:0:-1], S[-2::-1]),
        (S[:], S[::-1]),
        (S[: N // 4 : 2], S[: N // 8]),
        (S[..., 1:], S[..., :-1]),
    ],
)
def test_a_shift_reads_the_old_values(shape, to, source):
    want = np.arange(N, dtype="f8").reshape(shape)
    x = guarded(want, "last")
    want[to] = want[source].copy()
    assert_same(ik.setitem(x, to, x[source]), want)


@pytest.mark.parametrize(
    ("dtype", "source"), [("f4", "f8"), ("f8", "i4"), ("i2", "f4"), ("u1", "i8"), ("f4", "u8")]
)
def test_a_cast_allocates_no_copy(dtype, source):
    value = np.random.default_rng(0).uniform(0, 30_000, (N // 5, 5)).astype(source)
    want = np.zeros((N // 5, 8), dtype)
    x, want[::-1, 2:7] = want.copy(), value
    with warnings.catch_warnings():
        warnings.resetwarnings()
        assert_same(ik.setitem(x, S[::-1, 2:7], value), want)
        assert peak_bytes(lambda: ik.setitem(x, S[::-1, 2:7], value)) < N


def test_a_cast_warns_and_an_error_changes_nothing():
    x, value = np.zeros(N, "f4"), np.full(N, 1e300)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ik.setitem(x, S[:], value)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        ik.setitem(x, S[:], value)
    assert not x.any()
    with warnings.catch_warnings(record=True) as caught:
        warnings.resetwarnings()
        ik.setitem(x, S[:], value)
    assert "overflow" in str(caught[0].message) and np.isinf(x).all()
