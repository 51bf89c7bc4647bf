"""Race indexkit against the fastest peer in one process: `python -m asv_benchmarks.race`."""

import argparse

import numpy as np

from .benchmarks.common import SCALE, check, cuda_torch, mover, numpy_answer, our_call, waiter
from .benchmarks.datasets import CASES, OTHERS, TWENTY
from .benchmarks.workloads import WORKLOADS
from .card import races
from .card.devices import Card
from .limit import bytes_moved, copy_rate
from .peers import cpu_peers
from .timing import fastest, print_header, print_row, print_summary, race


def race_on_cpu(names, rounds):
    """Print the table, and return each case's ratio: fastest peer ÷ indexkit."""
    rate = copy_rate()
    print(f"Copy rate: {rate / 1e9:.0f} GB/s, read plus written\n")
    print_header("case", "indexkit, ms", "fastest peer", "its ms", "ratio", "share of limit")
    ratios = {}
    for name in names:
        inputs = CASES[name](1)
        check(name, numpy_answer(inputs), our_call(inputs)())
        peers = dict(cpu_peers(inputs))
        times = race({"ours": our_call(inputs)}, peers, rounds)
        ours, (peer, best) = times["ours"], fastest(times, peers)
        ratios[name] = best / ours
        share = bytes_moved(inputs) / rate / ours
        cells = f"{ours * 1e3:.2f}", peer, f"{best * 1e3:.2f}", f"{best / ours:.2f}×"
        print_row(name, *cells, f"{share:.0%}")
    print_summary("Against the fastest peer", ratios)
    return ratios


def race_on_cuda(names, rounds):
    """Print the table, and return each case's ratio: fastest peer ÷ `deterministic=False`."""
    card = Card()
    card.start()
    print_header(*races.INDEXING_COLUMNS)
    found = {name: races.indexing(card, name, rounds) for name in names}
    unordered = {name: ratio for name, (ratio, _) in found.items()}
    ordered = {name: ratio for name, (_, ratio) in found.items() if ratio}
    print_summary("deterministic=False against the fastest peer", unordered)
    print_summary("Default against torch's deterministic mode", ordered)
    return unordered


def race_workloads(names, rounds, device):
    print_header("workload", "indexkit, ms", "fastest peer", "its ms", "ratio")
    for name in names:
        try:
            ours, peers = WORKLOADS[name](mover(device))
        except NotImplementedError as reason:
            print_row(name, "", f"skipped: {reason}", "", "")
            continue
        # The peers sum in other orders, so their bits differ.
        found, expected = (_on_host(call()) for call in (ours, next(iter(peers.values()))))
        np.testing.assert_allclose(found, expected, rtol=1e-3, err_msg=name)
        times = race({"ours": ours}, peers, rounds, waiter(device))
        peer, best = fastest(times, peers)
        ratio = best / times["ours"]
        print_row(name, f"{times['ours'] * 1e3:.2f}", peer, f"{best * 1e3:.2f}", f"{ratio:.2f}×")


def _on_host(array):
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def save_chart(ratios, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 0.24 * len(ratios) + 1), layout="constrained")
    names = sorted(ratios, key=ratios.get)
    bars = axes.barh(names, [ratios[name] for name in names], color="#2a6f97")
    axes.bar_label(bars, fmt="%.1f×", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    mean = np.exp(np.log(list(ratios.values())).mean())
    axes.set_xlabel(f"speed ÷ the fastest peer's (geometric mean {mean:.1f}×)")
    axes.set_title("indexkit against the best of NumPy, torch, JAX and an @njit loop", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.01)
    figure.savefig(path, dpi=110)


def main():
    sets = {"twenty": TWENTY, "others": OTHERS, "workloads": WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"cases, or sets of them: {', '.join(sets)}")
    parser.add_argument("--device", choices=SCALE, default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--chart", metavar="PNG", help="save a bar chart of the cases' ratios")
    args = parser.parse_args()
    names = [name for given in args.names or ["twenty"] for name in sets.get(given, [given])]
    if unknown := [name for name in names if name not in CASES | WORKLOADS]:
        parser.error(f"unknown case {unknown[0]}; choose from {', '.join(CASES | WORKLOADS)}")
    if args.device == "cuda":
        try:
            cuda_torch()
        except NotImplementedError as error:
            parser.error(f"--device cuda {error}")
    if cases := [name for name in names if name in CASES]:
        ratios = (race_on_cpu if args.device == "cpu" else race_on_cuda)(cases, args.rounds)
        if args.chart:
            save_chart(ratios, args.chart)
    if workloads := [name for name in names if name in WORKLOADS]:
        race_workloads(workloads, args.rounds, args.device)


if __name__ == "__main__":
    main()
