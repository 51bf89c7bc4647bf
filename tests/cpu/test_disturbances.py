"""Calls that meet interrupts, failures, and other threads that change their indices."""

import contextlib
import itertools
import signal
import sys
import threading
import time

import numba
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import indexkit as ik
from indexkit import aten
from indexkit._arrays import numpy as host
from indexkit._cpu import engine, threads

from ..support.arrays import laid_out
from ..support.oracle import assert_same
from ..support.processes import PACKAGE
from ..support.routes import taking
from ..support.workloads import WORKLOADS

S = np.s_
N = 300_000
RNG = np.random.default_rng(0)
INDEX, ROWS, MASK = RNG.integers(0, N, N), RNG.random((N, 4)), RNG.random(N) < 0.5
FEW = INDEX % 50
# Each takes a table of the shape of ROWS, which it may write to. All but the last use threads.
CALLS = {
    "add": lambda x: ik.accumulate(x, INDEX, ROWS),
    "read": lambda x: ik.getitem(x, INDEX),
    "read a mask": lambda x: ik.getitem(x, MASK),
    "assign": lambda x: ik.setitem(x, INDEX, ROWS),
    "replicas": lambda x: ik.accumulate(x[:50], FEW, ROWS, "max"),
    "segments": lambda x: ik.segment_reduce(x, INDEX, N, gather=FEW),
    "variance": lambda x: ik.segment_reduce(x, FEW, 50, "var"),
    "sorted means": lambda x: ik.segment_reduce(x, np.arange(N) // 7, op="mean"),
    "median": lambda x: ik.segment_reduce(x[:, 0], FEW, 50, "median"),
    "bincount": lambda x: ik.bincount(FEW, x[:, 0]),
    "gradient": lambda x: ik.setitem_grad(x, INDEX, ROWS.shape)[1],
    "prepare": lambda x: ik.getitem(x, ik.prepare(x.shape, INDEX)),
    "small add": lambda x: ik.accumulate(x, FEW[:9], 1.0),
}
NAMES = [
    pytest.param(name, marks=[] if name in ("read", "small add") else [pytest.mark.slow])
    for name in CALLS
]


@pytest.fixture(autouse=True)
def three_threads():
    before = ik.get_num_threads()
    ik.set_num_threads(3)
    yield
    ik.set_num_threads(before)


class Alarm(Exception):
    """What a timeout's handler might raise. Unlike Ctrl-C, `except Exception` would take it."""


@pytest.mark.parametrize("allowed", [0, 1])
def test_the_threads_that_exist_do_all_of_the_work(monkeypatch, allowed):
    wants = [call(ROWS.copy()) for call in CALLS.values()]
    start, tries = threading.Thread.start, itertools.count()

    def start_a_few(thread):
        if next(tries) >= allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", start_a_few)
    for call, want in zip(CALLS.values(), wants, strict=True):
        assert_same(call(ROWS.copy()), want)
    assert next(tries) > allowed


def fail_at_each_point(call, error, is_point):
    """Each error must reach the caller, and the call that meets none must be right."""
    start = ROWS[::-1].copy()
    want, x = call(start.copy()).copy(), start.copy()
    for point in itertools.count():
        passed = itertools.count()

        def fail(frame, event, function, point=point, passed=passed):
            if is_point(frame.f_code, event, function) and next(passed) == point:
                raise error

        try:
            sys.setprofile(fail)
            got = call(x)
        except error:
            got = None
        finally:
            sys.setprofile(None)
        if got is not None:
            assert np.array_equal(got, want), point
            assert 0 < next(passed) <= point
            return
        # A helper that was still at work would spoil the next call's result, or the last one's.
        x[...] = start


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupt_at_any_point_reaches_the_caller(name):
    def runs_handlers(code, event, function):
        # A generator may be resumed only to be closed, where Python itself drops any error.
        is_ours = code.co_filename.startswith(str(PACKAGE)) and code.co_name != "<genexpr>"
        return is_ours and event in ("call", "c_return")

    with taking("numpy"):  # a large call passes through its guards too
        fail_at_each_point(CALLS[name], Alarm, runs_handlers)


def test_an_update_is_not_repeated_for_an_interrupt_that_looks_like_a_refusal():
    def follows_the_update(code, event, function):
        return event == "c_return" and function.__name__ == "run"

    with taking("numpy"):
        fail_at_each_point(CALLS["small add"], ValueError, follows_the_update)


@pytest.mark.parametrize("name", ["read", "read a mask", "replicas", "segments", "gradient"])
def test_any_allocation_may_fail(name):
    def allocates(code, event, function):
        return event == "c_call" and function.__name__ in ("empty", "zeros", "array", "copy")

    fail_at_each_point(CALLS[name], MemoryError, allocates)


def endless(shape):
    """Zeros in no memory to speak of, whose loops cannot be merged or skipped."""
    block = np.zeros(sum(shape), np.intp)
    return as_strided(block, shape, (block.itemsize,) * len(shape))


# Each would take minutes. It has an x of 2**22 elements.
ENDLESS = {
    "elements": lambda x: ik.accumulate(x, endless((2**20, 2**20)), 1.0, mode="clip"),
    "checks": lambda x: ik.setitem(x[::2], endless((2**21, 2**21)), 1.0),
    "rows": lambda x: ik.accumulate(x.reshape(-1, 2**11), endless((2**13, 2**15)), x[:1] + 1),
    "long rows": lambda x: ik.accumulate(x.reshape(2, -1), np.arange(10**6) % 2, 1.0),
    "columns": lambda x: ik.accumulate(x.reshape(-1, 4), S[:, np.arange(10**6) % 4], 1.0),
    "segment table": lambda x: ik.segment_reduce(
        np.broadcast_to(x[0], 2**36), np.broadcast_to(np.int8(2), 2**36), 2, "var", mode="clip"
    ),
    "one run": lambda x: ik.segment_reduce(np.broadcast_to(x[0], 2**38), offsets=[0, 2**38]),
    "a run of rows": lambda x: ik.segment_reduce(
        np.broadcast_to(x[:3], (2**36, 3)), offsets=[0, 5, 2**36], op="logsumexp"
    ),
    "segments": lambda x: ik.segment_reduce(
        x.reshape(4, -1), np.arange(10**6) % 3, 3, gather=np.arange(10**6) % 4
    ),
    "gradient": lambda x: ik.segment_reduce_grad(
        x[:1], x[:1], op="max", offsets=[0, 2**36], gather=np.broadcast_to(0, 2**36)
    ),
    "gradient of rows": lambda x: ik.segment_reduce_grad(
        x.reshape(4, -1), x.reshape(4, -1), np.arange(10**6) % 3, gather=np.arange(10**6) % 4
    ),
    "medians": lambda x: ik.segment_reduce(
        x.reshape(4, -1), np.arange(10**6) % 3, 3, "median", gather=np.arange(10**6) % 4
    ),
}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", ENDLESS)
def test_a_long_call_stops_soon_and_for_good(name, count):
    """The timer counts CPU time, so that a busy machine cannot fail this."""
    x, heard = np.zeros(2**22), []

    def ring(number, frame):
        caller = frame.f_back or frame  # a signal that waited for a compile brings an ended frame
        if threads.share.__code__ in (frame.f_code, caller.f_code):
            heard.append(time.process_time())
        if len(heard) > 1:  # the first let the call go on; later ones must not cut its end short
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise Alarm

    ik.set_num_threads(count)
    before = signal.signal(signal.SIGPROF, ring)
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
        with pytest.raises(Alarm):
            ENDLESS[name](x)
        ended = time.process_time()
        x[:] = 0
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert ended - heard[0] < 3
    time.sleep(0.05)
    assert not x.any()


SIZE = 2**13
MASKED = {
    "elements": lambda x, m: ik.getitem(x, m),
    "strided": lambda x, m: ik.getitem(np.repeat(x, 2)[::2], m),
    "columns": lambda x, m: ik.getitem(np.stack([x] * 3), S[:, m]),
    "broadcast": lambda x, m: aten.masked_select(np.stack([x] * 3), m),
    "with an array": lambda x, m: ik.getitem(x[:, None], (m, [0])),
    "assignment": lambda x, m: ik.setitem(x, m, np.ones(m.sum())),
    "gradient": lambda x, m: ik.getitem_grad(np.ones(m.sum()), m, x.shape),
}


@pytest.mark.parametrize("name", MASKED)
@pytest.mark.parametrize(("before", "after"), [(SIZE // 2, 5), (5, SIZE // 2), (0, SIZE)])
def test_a_mask_that_changes_after_its_count_spoils_nothing(monkeypatch, name, before, after):
    mask, count = np.arange(SIZE) >= SIZE - before, engine.count

    def count_and_change(*args):
        tally = count(*args)
        mask[:] = np.arange(SIZE) < after
        return tally

    monkeypatch.setattr(engine, "count", count_and_change)
    try:
        result = MASKED[name](np.ones(SIZE), mask)
    except RuntimeError as error:
        assert "mask was changed" in str(error)
    else:
        assert after > before  # the first entries fill the result
        assert result.sum() == {"assignment": SIZE, "gradient": before}.get(name, result.size)


@contextlib.contextmanager
def flipping(arrays):
    """Another thread keeps reversing and restoring the arrays, and clearing the masks."""
    originals, done = [array.copy() for array in arrays], threading.Event()

    def flip():
        while not done.is_set():
            for array, original in zip(arrays, originals, strict=True):
                array[...] = False if array.dtype == bool else np.flip(original)
                array[...] = original

    thread = threading.Thread(target=flip)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def check_only_ones_are_read(read):
    for _ in range(25):
        with contextlib.suppress(RuntimeError):
            result = read()
            assert (result == 1).all()
            result[...] = 777  # for the next result to inherit
            del result


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_read_gives_only_elements_of_x_while_its_index_changes(name):
    shape, layout, index = WORKLOADS[name](np.random.default_rng(0), 1_000_000)
    x = laid_out(np.ones(shape, "f4"), layout)
    arrays = [item for item in np.index_exp[index] if isinstance(item, np.ndarray)]
    ik.getitem(x, index)
    if arrays:
        with flipping(arrays), contextlib.suppress(IndexError):  # a mask's count must broadcast
            check_only_ones_are_read(lambda: ik.getitem(x, index))


# Each takes ones, ids and a mask of one length. Its result holds small counts, or an empty maximum.
RACED = {
    "read": lambda x, i, m: ik.getitem(x, i),
    "read pairs": lambda x, i, m: ik.getitem(x[:, None], (i, [0])),
    "read dropping": lambda x, i, m: ik.getitem(x, i, mode="drop"),
    "read into": lambda x, i, m: ik.getitem(x, i, out=np.ones_like(x)),
    "read a mask": lambda x, i, m: ik.getitem(x, m),
    "read a short stride": lambda x, i, m: ik.getitem(np.ones((len(x), 5))[:, 1:4], m),
    "assign": lambda x, i, m: ik.setitem(x.copy(), i, x),
    "add": lambda x, i, m: ik.accumulate(x.copy(), i, x),
    "add widely": lambda x, i, m: ik.accumulate(np.ones(2 * len(x), "f4"), i, x, acc_dtype="f8"),
    "prepare": lambda x, i, m: ik.getitem(x, ik.prepare(x.shape, i)),
    "prepare a mask": lambda x, i, m: ik.getitem(x, ik.prepare(x.shape, m)),
    "assignment's gradient": lambda x, i, m: ik.setitem_grad(x, i, x.shape)[1],
    "mask's gradient": lambda x, i, m: ik.setitem_grad(x, m, ())[0],
    "sum": lambda x, i, m: ik.segment_reduce(x, i, len(x)),
    "gathered sum": lambda x, i, m: ik.segment_reduce(x, i, len(x), gather=i),
    "offsets": lambda x, i, m: ik.segment_reduce(x, op="max", offsets=i, fill_value=0),
    "variance": lambda x, i, m: ik.segment_reduce(x, i, len(x), "var", fill_value=0),
    "wide maximum": lambda x, i, m: ik.segment_reduce(
        np.ones((len(x), 9)), i, len(x), "max", fill_value=0
    ),
    "quantile": lambda x, i, m: ik.segment_reduce(
        x, i, len(x), "quantile", q=0, fill_value=0, mode="drop"
    ),
    "wide median": lambda x, i, m: ik.segment_reduce(
        np.ones((len(x), 9)), None, 1, "median", offsets=[0, len(x) // 2], gather=i, mode="drop"
    ),
    "softmax": lambda x, i, m: ik.segment_softmax(x, i, len(x)),
    "sum's gradient": lambda x, i, m: ik.segment_reduce_grad(x, x, i)[0],
    "coalesce": lambda x, i, m: ik.coalesce(i, x, len(x))[1],
    "masked_select": lambda x, i, m: aten.masked_select(np.stack([x, x]), m),
    "masked_scatter": lambda x, i, m: aten.masked_scatter(x, m, x),
    "scatter_add": lambda x, i, m: aten.scatter_add(x, 0, i, x),
}


@pytest.mark.slow
@pytest.mark.parametrize("size", [900, 500_000])
@pytest.mark.parametrize("name", RACED)
def test_an_index_that_turns_wild_reaches_no_other_memory(monkeypatch, name, size):
    x, ids, mask = np.ones(size), np.arange(size), np.ones(size, bool)
    allocate, done = host.allocate, threading.Event()

    def poisoned(shape, dtype):
        array = allocate(shape, dtype)
        array.reshape(-1).view("u1")[...] = 0x55
        return array

    def disturb():
        for k in itertools.cycle(range(1, size, size // 7)):
            ids[k], mask[k:] = 2**44, False
            if done.wait(1e-5):
                return
            ids[k], mask[k:] = k, True
            done.wait(size * 1e-8)

    monkeypatch.setattr(host, "allocate", poisoned)
    thread = threading.Thread(target=disturb)
    with taking("numpy"):
        RACED[name](x, ids, mask)
        thread.start()
        try:
            for _ in range(20 + 400_000 // size):
                with contextlib.suppress(IndexError, RuntimeError, ValueError):
                    assert np.isin(RACED[name](x, ids, mask), [-np.inf, *range(4)]).all()
        finally:
            done.set()
            thread.join()


def test_torch_rereads_only_a_private_index(monkeypatch):
    torch = pytest.importorskip("torch")
    index, select = np.array([2, 0]), torch.Tensor.index_select
    x, value = torch.arange(3.0)[None], torch.ones(1, 2, requires_grad=True)

    def change_and_select(*arguments):
        index[:] = 1
        return select(*arguments)

    monkeypatch.setattr(torch.Tensor, "index_select", change_and_select)
    with taking("numpy"):
        total = aten.index_add(x, 1, torch.from_numpy(index), value)
        assert ik.take(x, torch.from_numpy(index), 1).tolist() == [[2, 0]]
    total.backward(x)
    assert index.tolist() == [1, 1] and value.grad.tolist() == [[2, 0]]


@pytest.mark.slow
def test_a_mask_that_changes_inside_njit():
    read = numba.njit(lambda x, mask: ik.getitem(x, mask), nogil=True)
    x, mask = np.ones(2**21), np.ones(2**21, bool)
    read(x, mask)
    with flipping([mask]):
        check_only_ones_are_read(lambda: read(x, mask))


@pytest.mark.slow
def test_a_saved_table_of_over_2_gib_is_put_back():
    """Overlapping windows make the index so long that x is saved in place of a check."""
    x, index = np.zeros(2**28 + 1), np.arange(2**17 + 9)
    index[-1], x[-1] = 2**40, 7
    ik.set_num_threads(1)
    with pytest.raises(IndexError):
        ik.setitem(x, sliding_window_view(np.roll(index, 2**16 + 50), 2**16), 1.0)
    assert not x[: 2**18].any() and x[-1] == 7
