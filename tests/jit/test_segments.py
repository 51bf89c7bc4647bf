import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

import indexkit as ik

from ..support.processes import finish, start
from ..support.segment_reference import DERIVED, OPS, PADDED, assert_matches, graph, reference


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_every_op_has_the_bits_of_the_python_call(op):
    @njit
    def compiled(values, ids, gather, weights):
        return ik.segment_reduce(
            values,
            ids,
            9,
            op,
            gather=gather,
            weights=weights,
            mode="drop",
            wrap_negative_indices=False,
        )

    values, ids, gather, weights = graph(30, 7, 9)
    values[2], ids, gather = np.nan, ids - 1, gather - 1
    expected = ik.segment_reduce(values, ids, 9, op, gather=gather, weights=weights, **PADDED)
    np.testing.assert_array_equal(compiled(values, ids, gather, weights), expected, strict=True)


def test_any_width_and_layout():
    @njit
    def compiled(values, ids, weights):
        return ik.segment_reduce(values, ids, 5, weights=weights, fill_value=-1.0)

    # One signature serves them all, whatever Numba would make of each.
    compiled.compile("(f4[:, :, :], i8[:], f4[:])")
    compiled.disable_compile()
    for width in 0, 1, 2, 3, 7, 8, 31, 32, 100:
        values, ids, _, weights = graph(40, 40, 4, (2, width))
        for view in values[::-1, :1], values[::-1], values[:, :, ::-2], values[:, ::-1]:
            expected = reference(view, ids, 5, weights=weights, fill_value=-1)
            assert_matches(compiled(view, ids, weights), expected)


def test_defaults_on_a_temporary_and_many_entries():
    compiled = njit(lambda values, ids: ik.segment_reduce(values * 2, ids + 1, 3000))
    values, ids, _, _ = graph(20_000, 20_000, 2999, (3,), np.int64)
    assert_matches(compiled(values, ids), ik.segment_reduce(values * 2, ids + 1, 3000))


@pytest.mark.parametrize("mode", ["wrap", "clip"])
def test_modes_on_extreme_indices(mode):
    @njit
    def compiled(values, ids, gather, wrap):
        return ik.segment_reduce(
            values, ids, 3, gather=gather, mode=mode, wrap_negative_indices=wrap
        )

    values = np.float32([1, 10, 100, 1000, 10000])
    ids, gather = np.int8([-128, -3, -1, 3, 127]), np.uint64([2**64 - 1, 2**63, 5, 4, 1])
    for wrap in False, True:
        bounds = {"mode": mode, "wrap_negative_indices": wrap}
        expected = ik.segment_reduce(values, ids, 3, gather=gather, **bounds)
        assert_matches(compiled(values, ids, gather, wrap), expected)
    with pytest.raises(IndexError, match="size 0"):
        compiled(values[:0], ids, gather, True)


@pytest.mark.slow
def test_a_cached_caller_works_in_another_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numba, numpy as np, indexkit as ik\n"
        "@numba.njit(cache=True)\n"
        "def total(ids):\n"
        "    return ik.segment_reduce(ids, ids, 3)\n"
        "print(total(np.array([2, 1, 2])), len(total.stats.cache_hits))\n"
    )
    assert [finish(start(script)) for _ in range(2)] == ["[0 1 4] 0", "[0 1 4] 1"]


def test_bad_arguments_raise():
    @njit
    def compiled(ids, size, gather, weights):
        return ik.segment_reduce(np.ones(2, np.float32), ids, size, gather=gather, weights=weights)

    good, ones = np.array([0, -1]), np.ones(2, np.float32)
    assert compiled(good, 3, good, ones).tolist() == [1, 0, 1]
    assert compiled(good[:0], 0, good[:0], ones[:0]).tolist() == []
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
        compiled(good + 3, 3, good, ones)
    with pytest.raises(IndexError, match="index -3 is out of bounds for axis 0 with size 2"):
        compiled(good, 3, good - 2, ones)
    with pytest.raises(ValueError, match="gather"):
        compiled(good, 3, good[:1], ones)
    with pytest.raises(ValueError, match="weights"):
        compiled(good, 3, good, ones[:1])
    with pytest.raises(ValueError, match="num_segments"):
        compiled(good, -1, good, ones)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v, i, text: ik.segment_reduce(v, [0, 1], 2), "1-d integer arrays"),
        (lambda v, i, text: ik.segment_reduce(v, v, 2), "as segment_ids"),
        (lambda v, i, text: ik.segment_reduce(v, i.reshape(1, 2), 2), "as segment_ids"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2.0), "as num_segments"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, text), "constant strings"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, "sub"), "op must be one of the constant"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, weights=2.0), "as weights"),
        (lambda v, i, text: ik.segment_reduce(v * 1j, i, 2, "max"), "no order"),
    ],
)
def test_anything_else_is_a_typing_error(call, message):
    with pytest.raises(TypingError, match=message):
        njit(call)(np.ones(2), np.arange(2), "sum")


@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=pytest.mark.slow) for op in DERIVED[:-1]] + ["std"]
)
def test_offsets_an_axis_and_skipna(op):
    @njit
    def compiled(values, offsets):
        return ik.segment_reduce(values, offsets=offsets, op=op, axis=-1, skipna=True, ddof=1)

    values, offsets = graph(1, 3, 1, (12,))[0], np.int32([1, 1, 5, 6, 11])
    values[0, 1:4] = np.nan
    expected = ik.segment_reduce(values, offsets=offsets, op=op, axis=-1, skipna=True, ddof=1)
    np.testing.assert_array_equal(compiled(values, offsets), expected, strict=True)
    for bad in [0, 3, 2], [0, 13], [-1, 2], []:
        with pytest.raises(ValueError, match="offsets"):
            compiled(values, np.int32(bad))


@pytest.mark.slow
def test_an_inferred_size_heads_out_and_acc_dtype():
    def call(values, ids, weights, out):
        return ik.segment_reduce(
            values, ids, op=np.add, weights=weights, out=out, acc_dtype=np.float64
        )

    compiled, (values, ids, _, _) = njit(call), graph(30, 30, 4, (2, 5))
    weights, out = values[:, :, 0], np.zeros((4, 2, 5), np.float32)
    compiled(values, ids, weights, out)
    assert_matches(out, call(values, ids, weights, None))
    with pytest.raises(IndexError, match="index -1"):
        compiled(values, np.where(ids == 0, -1, ids), weights, out)
    with pytest.raises(ValueError, match="axis 1 of weights"):
        compiled(values, ids, values[:, 0, ::2], out)


@pytest.mark.slow
def test_softmax_and_bincount():
    def call(values, ids, offsets):
        return (
            ik.segment_softmax(values, ids - 1, axis=1, mode="drop"),
            ik.segment_softmax(values[0], offsets=offsets),
            ik.bincount(ids),
            ik.bincount(ids, values[1], 9),
        )

    values, ids, _, _ = graph(12, 2, 4, (12,))
    arguments = values, ids, np.array([1, 1, 5, 11])
    for actual, expected in zip(njit(call)(*arguments), call(*arguments), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
