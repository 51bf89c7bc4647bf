"""Real calls on a mock card, whose kernels are compiled and assembled for an old and a new one."""

import re

import numpy as np
import pytest

import indexkit as ik
from indexkit._arrays.dtypes import BFLOAT16
from indexkit._arrays.libraries import describe
from indexkit._ops.engines import engine_for

from ..support.arrays import NUMBERS, laid_out
from ..support.mock_card import mock_card, needs_numba_cuda
from ..support.oracle import quiet, write
from ..support.processes import PACKAGE

pytestmark = [needs_numba_cuda, pytest.mark.slow]


@pytest.fixture(scope="module", params=[(7, 5), (9, 0)], ids="sm_{0[0]}{0[1]}".format)
def compiling_card(request):
    from indexkit._cuda import jit

    def build(kernel, capability):
        ptx = jit.compile_ptx(kernel, capability)
        assert jit.assemble(ptx, capability).startswith(b"\x7fELF")
        return ptx

    with mock_card(request.config, build) as card:
        card.capability = request.param
        yield card


@pytest.fixture
def card(compiling_card):
    compiling_card.calls.clear()
    compiling_card.reply = 0
    yield compiling_card
    for launch in compiling_card.launches:
        ptx = launch.handle.loaded
        assert re.findall(r"^\s*\.param (\S+)", ptx, re.M) == [".u64"] * len(launch.words)
        assert ".target sm_{}{}".format(*compiling_card.capability) in ptx
        # No stack, no calls, and nothing that changes the last bit of a sum.
        assert not re.search(r"\.local|\bcall|\bfma\.|\.ftz|\.approx", ptx), launch.name


def zeros(card, shape, dtype="f4", layout="c"):
    return card.cupy.ndarray(laid_out(np.zeros(shape, dtype), layout))


def last_ptx(card):
    return card.launches[-1].handle.loaded


def divides(ptx):
    return bool(re.search(r"\b(div|rem)\.[su]", ptx))


def test_every_kernel_family(card):
    x, index = zeros(card, (300, 8)), zeros(card, 5000, "i8")
    value = ik.getitem(x, index)
    ik.setitem(x, index, value)
    ik.accumulate(x, index, value)
    ik.accumulate(x, index[:9], value[:9])
    engine_for("cuda:0").group(describe(index), 2**40, ranks=True)
    card.reply = 2
    ik.getitem(x, zeros(card, 300, "?"))
    ik.getitem(x, np.s_[:, zeros(card, 8, "?")])

    # One division for each long run, and none anywhere else.
    assert {call.name for call in card.launches if divides(call.handle.loaded)} == {
        "walk_long_groups"
    }

    weights = zeros(card, 5000)
    sums = ik.segment_reduce(x, index, 300, gather=index, weights=weights, mode="clip")
    ik.segment_reduce_grad(sums, x, index, gather=index, weights=weights, mode="clip")
    sources = [path.read_text() for path in (PACKAGE / "_cuda").rglob("*.py")]
    families = sum(source.count("\n@kernel\n") for source in sources)
    assert len({launch.name for launch in card.launches}) == families


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_rows_move_in_16_byte_words(card, dtype):
    x, index = zeros(card, (9, 32), dtype), zeros(card, 4, "i4")
    value = ik.getitem(x, index, mode="clip")
    assert re.search(r"ld\.global\.v2\.u64.*st\.global\.v2\.u64", last_ptx(card), re.S)
    ik.accumulate(x, index, value, "mul", mode="clip")
    assert ("st.global.u64" if dtype == "u1" else "ld.global.v2.u64") in last_ptx(card)


def test_vector_atomics_are_only_for_cards_that_have_them(card):
    ik.accumulate(zeros(card, (9, 8)), zeros(card, 4, "i8"), 1, mode="clip", deterministic=False)
    assert ("red.global.add.v4.f32" in last_ptx(card)) == (card.capability >= (9, 0))
    assert "red.global.add.f32" in last_ptx(card)


@pytest.mark.parametrize(
    ("op", "dtype", "instruction"),
    [
        ("add", "f2", "red.global.add.noftz.f16"),
        ("add", "c16", "red.global.add.f64"),
        ("add", "i4", "red.global.add.u32"),
        ("min", "f8", "atom.global.cas.b64"),
        ("max", "u4", "atom.global.cas.b32"),
    ],
)
def test_atomics(card, op, dtype, instruction):
    write(zeros(card, 9, dtype), zeros(card, 4, "u1"), 1, op, mode="drop", deterministic=False)
    assert instruction in last_ptx(card)


def test_conversions_from_and_to_every_number(card):
    dtypes = [*NUMBERS, BFLOAT16, ">f8", "u8", "f2", "i8", "c8"]
    with quiet():
        for source, target in zip(dtypes, dtypes[7:] + dtypes[:7], strict=True):
            ik.setitem(zeros(card, 1, target), ..., zeros(card, 1, source))
    assert len(card.launches) == len(dtypes)


def test_the_gradients_helper_ops(card):
    x, index, value = zeros(card, 9), zeros(card, 4, "i8"), zeros(card, 4)
    card.reply = 1  # the number of groups
    ik.setitem_grad(x, index, value.shape, mode="clip")
    for op in "mul", "max":
        ik.accumulate_grad(x, x, index, value, op, mode="clip")
    assert any("div.rn.f32" in launch.handle.loaded for launch in card.launches)


def test_odd_layouts_and_vast_nests(card):
    index = zeros(card, 4, ">i2", "unaligned")
    ik.accumulate(zeros(card, 9, "c8", "field"), index, 1j, "mul", mode="wrap")
    assert "ld.global.u8" in last_ptx(card)
    overlapping = np.lib.stride_tricks.as_strided(np.zeros(9), (3, 3), (4, 8))
    ik.accumulate(card.cupy.ndarray(overlapping), index, 1, mode="clip")
    assert card.launches[-1].threads == 1

    vast = card.cupy.ndarray(np.broadcast_to(np.arange(3), (2**31, 3)))
    ik.setitem(zeros(card, 3), vast, 1, mode="clip")
    assert "mul.hi.u64" in last_ptx(card)
    assert not divides(last_ptx(card))


def test_machine_code_is_cached_on_disk(card, monkeypatch, tmp_path):
    from indexkit._cuda import jit
    from indexkit._cuda.kernels import scan

    compiled, compile_ptx = [], jit.compile_ptx
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "compile_ptx", lambda *a: compiled.append(a[1]) or compile_ptx(*a))

    def build(capability):
        return jit.binary(scan.row_scanner(), capability)

    entry, cubin = build((7, 5))
    assert entry.encode() in cubin
    assert build((7, 5)) == (entry, cubin)
    (file,) = [path for path in tmp_path.rglob("*") if path.is_file()]
    file.write_bytes(file.read_bytes()[:-1])
    build((7, 5))
    build((9, 0))
    assert compiled == [(7, 5), (7, 5), (9, 0)]
    assert ("row_stack" in vars(np)) == (np.lib.NumpyVersion(np.__version__) < "2.5.0")
