"""A call that is planned once for its signature gives what the general path gives."""

import gc
import weakref

import numpy as np
import pytest

import indexkit as ik

from ..support.segment_reference import put

# Edges, rows and segments. Between two powers of two, the first call is the one that is recorded.
EXTENTS = [(0, 0, 0), (3, 2, 0), (1, 1, 1), (7, 7, 7), (4, 5, 6), (40, 5, 3), (2, 9, 30)]
EXTENTS += [(9000, 70, 9), (16000, 120, 15), (8200, 64, 8), (40000, 300, 260), (33000, 500, 510)]
# The first two make two blocks each, and the last one.
EXTENTS += [(140_000, 40, 16384), (250_000, 60, 30000), (200_000, 50, 32000)]


def results(library, extents, op, gathers, by_offsets, features):
    (edges, rows, size), rng = extents, np.random.default_rng(0)
    values = rng.standard_normal((rows if gathers else edges, *features), np.float32)
    ends = {"segment_ids": rng.integers(-1, size + 1, edges), "mode": "drop"}
    if by_offsets:
        ends = {"offsets": np.sort(rng.integers(0, edges + 1, size + 1))}
        if size != 15:  # there the offsets leave some edges out
            ends["offsets"][[-1, 0]] = edges, 0
    terms = {"weights": rng.random(edges), "gather": rng.integers(0, rows or 1, edges)}
    ends, terms = [
        {k: put(library, a) for k, a in d.items()} for d in (ends, terms if gathers else {})
    ]
    values = put(library, values)
    result = ik.segment_reduce(values, num_segments=size, op=op, fill_value=-0.0, **ends, **terms)
    found = [result, *ik.segment_reduce_grad(result, values, op=op, **ends, **terms)]
    if not gathers:
        found.append(ik.segment_softmax(values, num_segments=np.int64(size), **ends))
    return [library.get(array) for array in found if array is not None]


@pytest.mark.parametrize("op", ["scaled_mean", "max"])
@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize(("by_offsets", "features"), [(False, ()), (False, (16,)), (True, (16,))])
def test_extents_are_data(monkeypatch, library, route, op, gathers, by_offsets, features):
    monkeypatch.setattr("indexkit._ops.segment.replay._known", known := {})
    replayed = [results(library, own, op, gathers, by_offsets, features) for own in EXTENTS]
    assert library.name not in ("numpy", "torch") or any(known.values())
    monkeypatch.setattr("indexkit._ops.segment.replay.replayed", lambda *arguments: None)
    for own, found in zip(EXTENTS, replayed, strict=True):
        expected = results(library, own, op, gathers, by_offsets, features)
        for actual, wanted in zip(found, expected, strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            assert actual.tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"segment_ids": np.array([0, 1])}, ValueError),
        ({"segment_ids": np.array([0, 1, 2])}, IndexError),
        ({"gather": np.array([0, 1, 3])}, IndexError),
        ({"weights": np.ones(4)}, ValueError),
        ({"num_segments": -1}, ValueError),
        ({"num_segments": 2.0}, TypeError),
        ({"axis": 0.0}, TypeError),
    ],
)
def test_a_known_signature_is_still_checked(route, change, error):
    ends = {"segment_ids": np.array([0, 1, 1]), "gather": np.arange(3), "num_segments": 2}
    arguments = {"values": np.ones(3), "weights": np.ones(3), **ends}
    assert ik.segment_reduce(**arguments).tolist() == [1, 2]
    assert ik.segment_reduce(**arguments | {"weights": np.full(1, 2.0)}).tolist() == [2, 4]
    with pytest.raises(error):
        ik.segment_reduce(**arguments | change)


@pytest.mark.parametrize("edges", [6, 60_000])
@pytest.mark.parametrize("inner", [(4, 2), (-1, 2), (2, 10**6), (2**63 - 1, -2)])
def test_bad_offsets_of_a_known_signature_are_refused(route, edges, inner):
    values, good = np.ones(edges), np.array([0, 2, 4, edges])
    bad = np.array([0, *inner, edges])
    assert ik.segment_reduce(values, offsets=good).tolist() == [2, 2, edges - 4]
    assert ik.segment_reduce_grad(np.ones(3), values, offsets=good)[0].all()
    with pytest.raises(ValueError, match="must not decrease"):
        ik.segment_reduce(values, offsets=bad)
    with pytest.raises(ValueError, match="must not decrease"):
        ik.segment_reduce_grad(np.ones(3), values, offsets=bad)


def test_a_replay_keeps_no_array_alive(route):
    values, ids = np.ones((3000, 16)), np.arange(3000) % 37
    arrays = [values, ids, ik.segment_reduce(values, ids, 37, "mean")]
    references = list(map(weakref.ref, arrays))
    del values, ids, arrays
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_weights_of_no_features_have_no_gradient(route):
    values, grad = np.arange(1.0, 13).reshape(4, 3)[:, :0], np.full((3, 3), 5.0)[:, :0]
    found = ik.segment_reduce_grad(grad, values, np.array([0, 1, 1, 2]), weights=np.ones(4))
    assert found[1].tolist() == [0] * 4


@pytest.mark.parametrize("keys", [[0, 1], ["a", "b"]])
def test_objects_are_no_ids(keys):
    with pytest.raises(TypeError, match="factorize"):
        ik.segment_reduce(np.ones(2), np.array(keys, object))


@pytest.mark.parametrize("ddof", [np.True_, True, 1, 1.0])
def test_equal_options_mean_the_same_with_or_without_a_replay(ddof):
    for values in [1.0, 3.0], np.array([1.0, 3.0]):
        assert ik.segment_reduce(values, np.zeros(2, int), 1, "var", ddof=ddof) == [2]
