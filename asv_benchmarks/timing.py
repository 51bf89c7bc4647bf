"""Race calls against each other, and print the outcome."""

import argparse
import statistics
import time
import timeit

# A contender's idle threads may spin this long, and would slow the next one.
PAUSE = 0.01
# A peer this many times slower than the best peer in the trial round cannot win.
HOPELESS = 2.5


def chosen_cases(description, cases, rounds):
    """The names of the cases that the command line asks for, and the number of rounds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(cases)}")
    parser.add_argument("--rounds", type=int, default=rounds)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in cases]:
        parser.error(f"unknown case {unknown[0]}")
    return args.names or list(cases), args.rounds


def seconds(call, wait=None):
    time.sleep(PAUSE)
    start = time.perf_counter()
    result = call()
    if wait:
        wait()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def race(ours, peers, rounds, wait=None):
    """Median seconds of each of our calls and of each peer that might win, interleaved."""
    for call in (ours | peers).values():
        seconds(call, wait)
    trial = {name: min(seconds(call, wait) for _ in range(2)) for name, call in peers.items()}
    limit = HOPELESS * min(trial.values(), default=0)
    calls = ours | {name: call for name, call in peers.items() if trial[name] <= limit}
    times = [[seconds(call, wait) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(statistics.median, zip(*times, strict=True)), strict=True))


def race_in_loops(calls, rounds=9, budget=0.01):
    """Median seconds of calls that may be too short to time one by one."""
    repeats = {}
    for name, call in calls.items():
        call()
        once = min(timeit.repeat(call, number=1, repeat=2))
        repeats[name] = max(1, int(budget / once))
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE)
            times[name].append(timeit.timeit(call, number=repeats[name]) / repeats[name])
    return {name: statistics.median(found) for name, found in times.items()}


def fastest(times, among):
    name = min((name for name in among if name in times), key=times.get)
    return name, times[name]


def print_header(*columns):
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_summary(label, ratios):
    if ratios:
        worst = min(ratios, key=ratios.get)
        mean = statistics.geometric_mean(ratios.values())
        print(f"\n{label}: geometric mean {mean:.2f}×, lowest {ratios[worst]:.2f}× ({worst})\n")
