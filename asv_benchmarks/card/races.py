"""One case at a time: each function checks an answer, times it, and prints its row."""

import os
import statistics
import time
from functools import partial

import numpy as np

import indexkit as ik

from .. import peers as spellings
from ..benchmarks.common import check, converted, numpy_answer, our_call
from ..benchmarks.datasets import CASES, data, uniform
from ..benchmarks.workloads import optional
from ..timing import fastest, print_row, race
from . import segments

_AGAINST = "fastest peer", "its ms", "ratio"
_IN_ORDER = "torch deterministic, ms", "ratio"
INDEXING_COLUMNS = "case", "any order, ms", *_AGAINST, "ordered, ms", *_IN_ORDER
SEGMENT_COLUMNS = "case", "indexkit, ms", *_AGAINST, *_IN_ORDER
THREADS = 1, 4, 16
THREAD_COLUMNS = "case", "threads", "indexkit, ms", "speed-up", *_AGAINST


def describe(device):
    """The machine and its libraries, in a line."""
    optional("numba_cuda")
    from numba import cuda

    if not cuda.is_available():
        raise NotImplementedError("needs a CUDA device")
    card = cuda.get_current_device()
    name = card.name.decode() if isinstance(card.name, bytes) else card.name
    versions = [f"{m} {optional(m).__version__}" for m in ("numpy", "numba", "numba_cuda")]
    target = "sm_{}{}".format(*card.compute_capability)
    return ", ".join([name, target, f"{os.cpu_count()} cores", *versions])


def peer_versions(device):
    return ", ".join(f"{m} {optional(m).__version__}" for m in ["torch", *device.libraries()])


def latency(device, rounds):
    """Microseconds for a small gather."""
    x, index = [device.ours(device.tensor(array)) for array in (data(1000), uniform(1000, 100))]
    calls, times = 2000 if device.is_real else 2, []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        for _ in range(calls):
            found = ik.getitem(x, index, mode="clip")
        device.wait()
        times.append((time.perf_counter() - start) / calls * 1e6)
    check("latency", device.fetch(x)[device.fetch(index)], device.fetch(found))
    return statistics.median(times[1:])


def indexing(device, name, rounds):
    """The fastest peer ÷ `deterministic=False`, and torch's deterministic mode ÷ our default."""
    device.release()
    inputs = CASES[name](device.scale)
    tensors = converted(inputs, device.tensor)
    ours = converted(tensors, device.ours, optional("torch").Tensor)
    check(name, numpy_answer(inputs), device.fetch(our_call(ours)()))
    sources = [spellings.torch_calls(tensors)]
    sources += [getattr(spellings, f"{peer}_calls")(inputs) for peer in device.libraries()]
    own, *cells, unordered = _against(our_call(ours, False), sources, rounds, device.wait)
    cells, ordered = [_ms(own), *cells, f"{unordered:.2f}×"], None
    if inputs.op != "get":
        sources = [_in_order(spellings.torch_calls(tensors))]
        own, _, best, ordered = _against(our_call(ours), sources, rounds, device.wait)
        cells += [_ms(own), best, f"{ordered:.2f}×"]
    print_row(name, *cells, *[""] * (7 - len(cells)))
    return unordered, ordered


def reduction(device, name, rounds):
    """The fastest of torch's spellings ÷ indexkit, and the same in torch's deterministic mode."""
    device.release()
    case = segments.SEGMENTS[name](device.scale)
    tensors = case.converted(device.tensor)
    call = segments.our_call(tensors.converted(device.ours))
    segments.check(case, device.fetch(call()))
    own, *cells, unordered = _against(call, [segments.torch_calls(tensors)], rounds, device.wait)
    sources = [_in_order(segments.torch_calls(tensors))]
    _, _, best, ordered = _against(call, sources, rounds, device.wait)
    print_row(name, _ms(own), *cells, f"{unordered:.2f}×", best, f"{ordered:.2f}×")
    return unordered, ordered


def on_threads(device, name, rounds):
    """On the CPU, for each thread count: the fastest peer ÷ indexkit, and our speed-up."""
    try:
        torch = optional("torch")
    except NotImplementedError:
        torch = None
    if name in CASES:
        inputs = CASES[name](device.cpu_scale)
        call, expected = our_call(inputs), numpy_answer(inputs)
        # JAX cannot be held to a number of threads.
        peers = list(spellings.cpu_peers(inputs, with_jax=False))

        def answer():
            return our_call(inputs._replace(x=inputs.x.copy()))()

    else:
        case = segments.SEGMENTS[name](device.cpu_scale)
        peers = list(segments.torch_calls(case.converted(optional("torch").from_numpy)))
        call = answer = segments.our_call(case)
        segments.check(case, expected := answer())
    # All answers come first, since the race changes x.
    for threads in THREADS:
        ik.set_num_threads(threads)
        check(f"{name} on {threads} threads", expected, answer())
    times, ratios = [], []
    for threads in THREADS:
        for library in filter(None, [ik, torch]):
            library.set_num_threads(threads)
        own, *cells, ratio = _against(call, [peers], rounds)
        times.append(own)
        ratios.append(ratio)
        print_row(name, str(threads), _ms(own), f"{times[0] / own:.2f}×", *cells, f"{ratio:.2f}×")
    return list(zip(ratios, times[0] / np.array(times), strict=True))


def _against(call, sources, rounds, wait=None):
    """Our seconds, the fastest peer, its time as text, and that time ÷ ours."""
    peers = {}
    for source in sources:
        peers |= _working(source)
    times = race({"ours": call}, peers, rounds, wait)
    peer, best = fastest(times, peers)
    return times["ours"], peer, _ms(best), best / times["ours"]


def _working(source):
    """A library's spellings, without any that it refuses."""
    found = {}
    for name, call in source:
        try:
            call()
        except Exception as error:
            print(f"{name} is left out: {type(error).__name__}: {error}"[:300], flush=True)
        else:
            found[name] = call
    return found


def _in_order(source):
    torch = optional("torch")

    def ordered(call):
        torch.use_deterministic_algorithms(True)
        try:
            return call()
        finally:
            torch.use_deterministic_algorithms(False)

    return [(name, partial(ordered, call)) for name, call in source]


def _ms(seconds):
    return f"{seconds * 1e3:.3f}"
