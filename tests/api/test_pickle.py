"""A Selection's pickle, which is a stored format."""

import base64
import io
import multiprocessing
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexkit as ik

from ..support import strategies
from ..support.arrays import counting
from ..support.oracle import assert_same, attempt, expected_get, prepare_for

# Written by the first version that could. Never regenerate it.
STORED = (
    "gASV+QEAAAAAAABdlCiMCWZ1bmN0b29sc5SMB3BhcnRpYWyUk5SMCGluZGV4a2l0lIwHcHJlcGFyZZSTlIWUUpQoaAYp"
    "fZQojARtb2RllIwEZHJvcJSMFXdyYXBfbmVnYXRpdmVfaW5kaWNlc5SIdU50lGIoSwRLBUsDSwJ0lCiMFm51bXB5Ll9j"
    "b3JlLm11bHRpYXJyYXmUjAxfcmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsD"
    "hZRoEowFZHR5cGWUk5SMAmk0lImIh5RSlChLA4wBPJROTk5K/////0r/////SwB0lGKJQwwDAAAAAwAAAAQAAACUdJRi"
    "jAhidWlsdGluc5SMBXNsaWNllJOUTk5K/v///4eUUpROaBKMDGJyb2FkY2FzdF90b5STlGgRaBRLAIWUaBaHlFKUKEsB"
    "SwFLAYaUaB6JQwQBAAAAlHSUYksCSwOGlIaUUpRK/////3SUhpRSlGgDaAaFlFKUKGgGKX2UKGgKjAVyYWlzZZRoDIh1"
    "TnSUYksCSwOGlGgjjAhFbGxpcHNpc5STlGgRaBRLAIWUaBaHlFKUKEsBSwOFlGgbjAJiMZSJiIeUUpQoSwOMAXyUTk5O"
    "Sv////9K/////0sAdJRiiUMDAQABlHSUYoaUhpRSlGUu"
)
# `prepare((3,), [0, 1, -1])`, as version 0.1.0 wrote it.
STORED_IDS = (
    "gASVBgEAAAAAAACMCWZ1bmN0b29sc5SMB3BhcnRpYWyUk5SMCGluZGV4a2l0lIwHcHJlcGFyZZSTlIWUUpQoaAUpfZQo"
    "jARtb2RllIwFcmFpc2WUjBV3cmFwX25lZ2F0aXZlX2luZGljZXOUiHVOdJRiSwOFlIwWbnVtcHkuX2NvcmUubXVsdGlh"
    "cnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlFKUKEsBSwOFlGgRjAVkdHlw"
    "ZZSTlIwCaTSUiYiHlFKUKEsDjAE8lE5OTkr/////Sv////9LAHSUYolDDAAAAAABAAAAAgAAAJR0lGKFlIaUUpQu"
)


def test_stored_ids_give_the_segments_that_they_gave(route):
    ids = pickle.loads(base64.b64decode(STORED_IDS))
    assert ik.segment_reduce([1.0, 2.0, 4.0], ids).tolist() == [1, 2, 4]
    assert ik.segment_reduce([1.0, 2.0, 4.0], [0, 0, 1], gather=ids).tolist() == [3, 4]


def test_a_stored_pickle_opens():
    dropping, masking = pickle.loads(base64.b64decode(STORED))
    x = counting(4, 5, 3, 2)
    index = np.s_[[3, -1, 9], ::-2, None, np.ones((2, 3), int), -1]
    got = ik.getitem(x, dropping, fill_value=-7, mode="drop")
    assert_same(got, expected_get(x, index, -7, mode="drop"))
    assert_same(ik.getitem(counting(2, 3), masking), counting(2, 3)[:, ::2])


@given(data=st.data())
def test_an_opened_selection_selects_the_same(library, data):
    shape, bounds = data.draw(strategies.shapes(library)), data.draw(strategies.bounds)
    index = data.draw(strategies.indices(library, shape, bounds["mode"] != "raise", False))
    x = counting(*shape)
    want = attempt(expected_get, x, index, -7, **bounds)
    if not isinstance(want, type):
        opened = pickle.loads(pickle.dumps(prepare_for(library, shape, index, **bounds)))
        assert_same(ik.getitem(x, opened, fill_value=-7, **bounds), want)


def test_a_pickle_names_nothing_private():
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    selection = ik.prepare((3, 4, 5), np.s_[1, ::2, np.broadcast_to(2, (7,))])
    Recorder(io.BytesIO(pickle.dumps(selection))).load()
    assert {name for name in names if "indexkit" in name} == {"indexkit.prepare"}


def test_a_broadcast_index_is_stored_once():
    stored = pickle.dumps(ik.prepare((3,), np.broadcast_to([2, 0], (10**6, 2))))
    assert len(stored) < 1000
    assert ik.plan((3,), pickle.loads(stored)).final_shape == (10**6, 2)


@pytest.mark.slow
def test_a_spawned_process_takes_a_selection():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        got = pool.apply(ik.getitem, (counting(3), ik.prepare((3,), [2, 0])))
    assert got.tolist() == [12, 10]
