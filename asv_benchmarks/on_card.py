"""Run the checks that need a CUDA card, in order of worth: `python -m asv_benchmarks.on_card`."""

import argparse
import importlib.util
import os
import shutil
import signal
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

from .benchmarks.datasets import TWENTY
from .card import races
from .card.devices import DEVICES
from .card.processes import GRACE, Worker, exit_status
from .card.segments import SEGMENTS
from .timing import print_header, print_row

ROOT = Path(__file__).parents[1]
SMOKE = "tests/cuda/test_smoke.py"
# A case or a test that takes longer is taken to hang.
CASE_SECONDS = 150
NO_TESTS = 5  # pytest's exit status


class Outcome(NamedTuple):
    check: str
    target: str
    found: str
    # `None` for what was skipped, or has no target.
    is_met: bool | None

    @property
    def cells(self):
        return *self[:3], {True: "yes", False: "NO", None: ""}[self.is_met]


class Part:
    """One part's options, clock and worker."""

    def __init__(self, args):
        self.args, self.device = args, DEVICES[args.device]
        self.worker = Worker(self.device)
        self.deadline = time.monotonic() + args.seconds - GRACE

    @property
    def seconds_left(self):
        return self.deadline - time.monotonic()

    def call(self, function, *arguments):
        return self.worker.call(min(CASE_SECONDS, self.seconds_left), function, *arguments)

    def cases(self, function, names, columns):
        """Yield an outcome for each case that gives no result, and return the others' results."""
        print_header(*columns)
        results = {}
        for name in names:
            if not self.args.only or any(word in name for word in self.args.only):
                reply = self.call(function, name, self.args.rounds)
                if reply.value is None:
                    yield lacking(name, reply)
                else:
                    results[name] = reply.value
        return results

    def timed(self, check, target, found, is_met):
        return Outcome(check, target, found, bool(is_met) if self.device.is_real else None)

    def at_least(self, check, target, ratio):
        return self.timed(check, f"≥ {target}×", f"{ratio:.2f}×", ratio >= target)

    def pytest(self, check, *arguments, arrays, workers=0, under=(), share=1):
        chosen = filter(None, [arrays, " or ".join(self.args.only)])
        command = [*under, sys.executable, "-u", "-m", "pytest", *arguments]
        command += [f"--device={self.args.device}", "-k", " and ".join(f"({k})" for k in chosen)]
        command += ["-p", f"{__package__}.card.plugin", "--tb=short", "--no-summary"]
        command += ["--continue-on-collection-errors"]
        if workers and importlib.util.find_spec("xdist"):
            command += [f"-n{workers}", "--dist=worksteal", "--max-worker-restart=1000"]
            command += ["-o", f"faulthandler_timeout={CASE_SECONDS}"]
            command += ["-o", "faulthandler_exit_on_timeout=true"]
        status = exit_status(self.seconds_left * share, command, ROOT)
        if status == NO_TESTS and self.args.only:
            return Outcome(check, "passes", "skipped: no test has such a name", None)
        found = {0: "passes", None: "out of time"}.get(status, f"exit status {status}")
        return Outcome(check, "passes", found, status == 0)


def lacking(check, reply):
    if reply.skipped:
        return Outcome(check, "", f"skipped: {reply.skipped}", None)
    return Outcome(check, "the right answer", reply.failure, False)


def mean(check, ratios):
    return Outcome(check, "", f"{statistics.geometric_mean(ratios):.2f}×", None)


def cores():
    return len(os.sched_getaffinity(0))


def smoke(part):
    check, workers = "Every kernel family against NumPy", min(4, cores())
    yield part.pytest(check, SMOKE, "-v", arrays=part.device.tested, workers=workers)


def latency(part):
    check, reply = 'A 100-element gather, mode="clip"', part.call(races.latency, part.args.rounds)
    if reply.value is None:
        yield lacking(check, reply)
    else:
        yield part.timed(check, "≤ 20 µs", f"{reply.value:.1f} µs", reply.value <= 20)


def race(part):
    reply = part.call(races.peer_versions)
    yield Outcome("Peers", "", reply.value, None) if reply.value else lacking("Peers", reply)
    results = yield from part.cases(races.indexing, TWENTY, races.INDEXING_COLUMNS)
    unordered = {name: ratio for name, (ratio, _) in results.items()}
    ordered = {name: ratio for name, (_, ratio) in results.items() if ratio}
    if unordered:
        check, worst = "Any order against the fastest peer", min(unordered, key=unordered.get)
        average = statistics.geometric_mean(unordered.values())
        yield part.at_least(f"{check}, mean of {len(unordered)}", 1.3, average)
        yield part.at_least(f"{check}, {worst}", 0.9, unordered[worst])
    if ordered:
        check = "Ordered against deterministic torch"
        average = statistics.geometric_mean(ordered.values())
        yield part.at_least(f"{check}, mean of {len(ordered)}", 2, average)
        if "add_rows_zipf" in ordered:
            yield part.at_least(f"{check}, add_rows_zipf", 20, ordered["add_rows_zipf"])
    results = yield from part.cases(races.reduction, SEGMENTS, races.SEGMENT_COLUMNS)
    for peer, *ratios in zip(["torch", "deterministic torch"], *results.values(), strict=True):
        if ratios:
            yield mean(f"Segments against {peer}, mean of {len(ratios)}", ratios)


def sanitizer(part):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    for tool, share in ("memcheck", 0.5), ("racecheck", 1):
        check, arrays = f"compute-sanitizer {tool}", part.device.sanitized
        if program:
            under = program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"
            yield part.pytest(check, SMOKE, "-v", arrays=arrays, under=under, share=share)
        else:
            yield Outcome(check, "passes", "skipped: needs compute-sanitizer", None)


def tests(part):
    yield part.pytest("The device tests", "tests", "-q", arrays=part.device.tested, workers=cores())


def threads(part):
    results = yield from part.cases(races.on_threads, TWENTY | SEGMENTS, races.THREAD_COLUMNS)
    for count, *found in zip(races.THREADS, *results.values(), strict=True):
        if found:
            ratios, speed_ups = zip(*found, strict=True)
            check = f"CPU, threads={count}, mean of {len(found)}"
            yield mean(f"{check}, against the fastest peer", ratios)
            if count > 1:
                yield mean(f"{check}, against one thread", speed_ups)


PARTS = {part.__name__: part for part in (smoke, latency, race, sanitizer, tests, threads)}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    add("--only", nargs="+", default=[], metavar="WORD", help="cases and tests with such a name")
    add("--seconds", type=float, default=480, help="the limit for each part (default: 480)")
    add("--rounds", type=int, default=15, help="timings of each case (default: 15)")
    add("--device", choices=DEVICES, default="cuda", help="softcard rehearses with no card")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if args.rounds < 1 or not args.seconds > GRACE:
        parser.error(f"--rounds must be at least 1, and --seconds over {GRACE}")
    return args


def print_machine(device):
    worker = Worker(device)
    reply = worker.call(CASE_SECONDS, races.describe)
    worker.close()
    if reply.value is None:
        sys.exit(f"No card can be used: {reply.skipped or reply.failure}")
    print(reply.value, "" if device.is_real else "\nThis is a rehearsal: its times mean nothing.")


def main():
    args, outcomes = parse_arguments(), []
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # ends the children
    if args.parts != ["threads"]:
        print_machine(DEVICES[args.device])
    for name in args.parts or PARTS:
        print(f"\n## {name}\n")
        part, start = Part(args), time.monotonic()
        try:
            for outcome in PARTS[name](part):
                print_row(*outcome.cells)
                outcomes.append(outcome)
        finally:
            part.worker.close()
        print(f"\n{name} took {time.monotonic() - start:.0f} s")
    print("\n## Summary\n")
    print_header("check", "target", "found", "met")
    for outcome in outcomes:
        print_row(*outcome.cells)
    sys.exit(any(outcome.is_met is False for outcome in outcomes))


if __name__ == "__main__":
    main()
