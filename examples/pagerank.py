"""Rank the nodes of an edge list by PageRank, check the ranks against SciPy, and plot the best.

Each step is one fused call: a node receives the sum, over its incoming edges, of the source's rank
times the edge's share. The two ends of the edges are prepared once.

The file may be an OpenFlights routes.dat, a table with columns named like "source" and "target", or
two bare columns. For any other, give --columns. A repeated edge counts each time.

Needs SciPy and Matplotlib.
"""

import argparse
import csv
import sys
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np

import indexkit as ik

try:
    from matplotlib.figure import Figure
    from scipy import sparse
except ImportError:
    sys.exit("This example needs SciPy and Matplotlib: pip install scipy matplotlib")

DAMPING = 0.85
TOLERANCE = 1e-12  # on the total change of the ranks in one step
SHOWN = 15
# Column names that are understood without --columns.
SOURCE_NAMES = {"source", "src", "from", "origin"}
TARGET_NAMES = {"target", "dst", "to", "destination", "dest"}
# OpenFlights' routes have no header: airline, its id, source, its id, destination, and four more.
ROUTE_FIELDS, ROUTE_COLUMNS = 9, [2, 4]


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the fields of each line that is neither blank nor a `#` comment."""
    try:
        text = unicodedata.normalize("NFKC", path.read_text("utf-8-sig"))
        lines = ["" if line.startswith("#") else line.rstrip(" ") for line in text.splitlines()]
        delimiter = csv.Sniffer().sniff("\n".join(lines).strip("\n")[-4096:], ",;\t| ").delimiter
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return [(reader.line_num, [field.strip() for field in row]) for row in reader if any(row)]
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"it is not a table in UTF-8 text: {error}") from None


def read_edges(
    path: Path, wanted: list[str] | None, header: bool | None
) -> tuple[list[str], np.ndarray]:
    """The nodes' names, and a (source, target) pair of their numbers for each edge."""
    rows = read_rows(path)
    line, first = rows[0] if rows else (1, [])
    names = [field.lower() for field in first]
    known = [[k for k, n in enumerate(names) if n in kind] for kind in (SOURCE_NAMES, TARGET_NAMES)]
    named = all(known)
    if wanted and all(column.isdecimal() and int(column) for column in wanted):
        columns = [int(column) - 1 for column in wanted]
    elif wanted:
        if missing := [column for column in wanted if column.lower() not in names]:
            raise ValueError(f"line {line} names no column {missing[0]!r}; it holds {first}")
        columns, named = [names.index(column.lower()) for column in wanted], True
    elif named:
        columns = [found[0] for found in known]
    elif len(first) == ROUTE_FIELDS and first[1].isdecimal() and first[2].isalpha():
        columns, header = ROUTE_COLUMNS, bool(header)
    elif any(first[2:]):
        raise ValueError(f"line {line} holds {first}; say which two to use with --columns")
    else:
        columns = [0, 1]

    numbers: dict[str, int] = {}
    edges = []
    for number, row in rows[named if header is None else header :]:
        if max(columns) >= len(row) or not all(row[k] for k in columns):
            used = " and ".join(str(k + 1) for k in columns)
            raise ValueError(f"line {number} needs a node in each of columns {used}: {row}")
        edges.append([numbers.setdefault(row[k], len(numbers)) for k in columns])
    if not edges:
        raise ValueError("it holds no edges")
    # A first row of words that occur nowhere else may well be a header.
    unsure = header is None and not named and not first[columns[0]].isdecimal()
    if unsure and edges[1:] and not np.isin(edges[0], edges[1:]).any():
        raise ValueError(f"is line {line}, {first}, a header? Say --header or --no-header")
    return list(numbers), np.array(edges)


def random_edges(nodes: int = 2000, edges: int = 20_000) -> tuple[list[str], np.ndarray]:
    """A graph in which a few nodes draw most of the links."""
    rng = np.random.default_rng(0)
    appeal = 1 / np.arange(1, nodes + 1)
    ends = rng.integers(0, nodes, edges), rng.choice(nodes, edges, p=appeal / appeal.sum())
    return [f"node {k}" for k in range(nodes)], np.stack(ends, axis=1)


def iterate(follow_links: Callable[[np.ndarray], np.ndarray], nodes: int) -> tuple[np.ndarray, int]:
    """The ranks, and the steps they took. What no link carries on is spread over all the nodes."""
    ranks, change, steps = np.full(nodes, 1 / nodes), np.inf, 0
    while change > TOLERANCE:
        followed = DAMPING * follow_links(ranks)
        followed += (1 - followed.sum()) / nodes
        ranks, change, steps = followed, np.abs(followed - ranks).sum(), steps + 1
    return ranks, steps


def pagerank(edges: np.ndarray, nodes: int) -> tuple[np.ndarray, int]:
    sources, targets = ik.prepare((nodes,), edges[:, 0]), ik.prepare((nodes,), edges[:, 1])
    out_degrees = ik.bincount(edges[:, 0], minlength=nodes)
    shares = 1 / ik.getitem(out_degrees, sources)
    return iterate(
        lambda ranks: ik.segment_reduce(ranks, targets, nodes, gather=sources, weights=shares),
        nodes,
    )


def scipy_pagerank(edges: np.ndarray, nodes: int) -> np.ndarray:
    sources, targets = edges.T
    shares = 1 / np.bincount(sources)[sources]
    links = sparse.csr_array((shares, (targets, sources)), shape=(nodes, nodes))
    return iterate(links.dot, nodes)[0]


def plot(names: list[str], ranks: np.ndarray, edges: np.ndarray, best: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    bars, cloud = figure.subplots(1, 2)
    bars.barh(range(len(best)), ranks[best])
    bars.set_yticks(range(len(best)), [names[k][:30] for k in best], parse_math=False)
    bars.set(title="Highest ranks", xlabel="PageRank")
    bars.invert_yaxis()
    in_degrees = ik.bincount(edges[:, 1], minlength=len(names))
    cloud.scatter(in_degrees, ranks, s=8, alpha=0.4, linewidths=0)
    cloud.set(title="Every node", xlabel="incoming edges", ylabel="PageRank", yscale="log")
    cloud.set_xscale("symlog", linthresh=1, linscale=0.3)
    cloud.set_xlim(left=-0.3)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "csv", nargs="?", type=Path, help="one directed edge on each line (default: a random graph)"
    )
    parser.add_argument(
        "--columns",
        nargs=2,
        metavar=("SOURCE", "TARGET"),
        help="their names in the header, or their numbers counting from 1",
    )
    parser.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names"
    )
    parser.add_argument("--plot", type=Path, default="pagerank.png", help="(default: %(default)s)")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="replace")  # for names that the terminal cannot show
    try:
        given = options.csv and read_edges(options.csv, options.columns, options.header)
    except ValueError as error:
        sys.exit(f"error: {options.csv}: {error}")
    names, edges = given or random_edges()

    ranks, steps = pagerank(edges, len(names))
    print(f"{len(names):,} nodes and {len(edges):,} edges; the ranks settled in {steps} steps")
    best = np.argsort(-ranks, kind="stable")[:SHOWN]
    for place, node in enumerate(best, 1):
        print(f"{place:4}  {ranks[node]:.6f}  {names[node]}")
    difference = np.abs(ranks - scipy_pagerank(edges, len(names))).sum()
    if not difference < 100 * TOLERANCE:
        sys.exit(f"error: the ranks differ from SciPy's by {difference:.1e} in all")
    print("The ranks agree with SciPy's.")
    try:
        plot(names, ranks, edges, best).savefig(options.plot, dpi=120)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot save the plot: {error}")
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
