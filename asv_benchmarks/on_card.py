"""Run every check that needs a CUDA card, and print a table: `python -m asv_benchmarks.on_card`."""

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import indexkit as ik

from .benchmarks.common import cuda_torch
from .benchmarks.datasets import TWENTY
from .race import race_on_cuda
from .timing import print_header, print_row

ROOT = Path(__file__).parents[1]
PYTEST = sys.executable, "-m", "pytest", "--device=cuda", "-q"
VAST = "2_to_the_31"
# Numba allocates each array on its own, so memcheck sees every overrun. A pool would hide some.
SMALL_CASES = "tests/cuda/test_kernels.py", "-k", f"numba and not {VAST} and not one_round"


class Outcome(NamedTuple):
    check: str
    target: str
    found: str
    is_met: bool


def command(check, *arguments):
    print(f"\n$ {' '.join(arguments)}", flush=True)
    status = subprocess.run(arguments, cwd=ROOT).returncode
    return Outcome(check, "passes", f"exit status {status}" if status else "passes", not status)


def at_least(check, target, ratio):
    return Outcome(check, f"≥ {target}×", f"{ratio:.2f}×", ratio >= target)


def tests(args):
    yield command("The test suite", *PYTEST, "-k", f"not {VAST}")
    yield command("Offsets and sizes past 2**31", *PYTEST, "-k", VAST)


def sanitizer(args):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    for tool in "memcheck", "racecheck":
        check = f"compute-sanitizer {tool}"
        if program:
            options = "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"
            yield command(check, program, *options, *PYTEST, *SMALL_CASES)
        else:
            yield Outcome(check, "passes", "not installed", False)


def latency(args, calls=2000):
    torch = cuda_torch()
    x, index = torch.rand(1000, device="cuda"), torch.randint(1000, (100,), device="cuda")
    times = []
    for _ in range(1 + args.rounds):
        start = time.perf_counter()
        for _ in range(calls):
            ik.getitem(x, index, mode="clip")
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e6)
    found = statistics.median(times[1:])
    yield Outcome('A 100-element gather, mode="clip"', "≤ 20 µs", f"{found:.1f} µs", found <= 20)


def speed(args):
    unordered, ordered = race_on_cuda(list(TWENTY), args.rounds)
    peers = ["torch", *filter(importlib.util.find_spec, ["cupy"])]
    if importlib.util.find_spec("jax") and sys.modules["jax"].default_backend() == "gpu":
        peers.append("jax")
    yield Outcome("Peers raced on the card", "torch, cupy, jax", ", ".join(peers), len(peers) == 3)
    mean, worst = statistics.geometric_mean, min(unordered, key=unordered.get)
    yield at_least("Any order against the fastest peer, mean", 1.3, mean(unordered.values()))
    yield at_least(f"Any order against the fastest peer, {worst}", 0.9, unordered[worst])
    yield at_least("Ordered against deterministic torch, mean", 2, mean(ordered.values()))
    yield at_least(
        "Ordered against deterministic torch, add_rows_zipf", 20, ordered["add_rows_zipf"]
    )


PARTS = {part.__name__: part for part in (tests, sanitizer, latency, speed)}


def outcomes_of(name, args):
    """A part that fails must not cost the table, which the others took minutes to fill."""
    try:
        yield from PARTS[name](args)
    except (Exception, SystemExit) as error:  # the race exits on a wrong result
        traceback.print_exc()
        yield Outcome(f"The part `{name}`", "finishes", type(error).__name__, False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}; choose from {', '.join(PARTS)}")
    try:
        torch = cuda_torch()
    except NotImplementedError as error:
        parser.error(f"this {error}")
    # Otherwise JAX takes three quarters of the card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    outcomes = [outcome for name in args.parts or PARTS for outcome in outcomes_of(name, args)]
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print_header("check", "target", "found", "met")
    for *cells, is_met in outcomes:
        print_row(*cells, "yes" if is_met else "NO")
    sys.exit(not all(outcome.is_met for outcome in outcomes))


if __name__ == "__main__":
    main()
