"""Race the segment calls against each one's specialists: `python -m asv_benchmarks.specialists`.

A case gives indexkit's call, and its peers' by name. The first peer's result is the check.
Where our call sets `acc_dtype` to match the peers' precision, its default is timed beside it.
"""

from functools import partial

import duckdb
import flox
import numbagg
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
import torch
from numpy_groupies import aggregate_nb

import indexkit as ik

from .timing import chosen_cases, fastest, print_header, print_row, print_summary, race

UFUNCS = {"sum": np.add, "max": np.maximum}
TORCH_NAMES = {"sum": "sum", "mean": "mean", "max": "amax"}


def random():
    return np.random.default_rng(0)


def by_ids(op, count, size, ordered=False, missing=0.0, dtype=np.float64):
    rng = random()
    values, ids = rng.standard_normal(count, dtype), rng.integers(0, size, count)
    if ordered:
        ids.sort()
    if missing:
        values[rng.random(count) < missing] = np.nan
    name, ddof = "nan" * bool(missing) + op, {"ddof": 1} if op == "var" else {}
    peers = {
        "numpy_groupies": lambda: aggregate_nb(ids, values, name, size=size, **ddof),
        "numbagg": lambda: getattr(numbagg, f"group_nan{op}")(values, ids, num_labels=size),
    }
    if op == "sum" and not missing:
        peers["np.bincount"] = lambda: np.bincount(ids, values, size)
    if op in TORCH_NAMES and not missing:
        source, index = torch.from_numpy(values), torch.from_numpy(ids)
        peers["torch scatter_reduce_"] = lambda: source.new_zeros(size).scatter_reduce_(
            0, index, source, TORCH_NAMES[op], include_self=False
        )
    return partial(ik.segment_reduce, values, ids, size, op, skipna=bool(missing), **ddof), peers


def random_offsets(count, size):
    cuts = np.sort(random().choice(count - 1, size - 1, replace=False)) + 1
    return np.concatenate([[0], cuts, [count]])


def by_offsets(op, count, size, *features, dtype=np.float64):
    values, offsets = (
        random().standard_normal((count, *features), dtype),
        random_offsets(count, size),
    )
    source, bounds = torch.from_numpy(values), torch.from_numpy(offsets)
    peers = {"torch.segment_reduce": lambda: torch.segment_reduce(source, op, offsets=bounds)}
    if op in UFUNCS:
        peers["reduceat"] = lambda: UFUNCS[op].reduceat(values, offsets[:-1])
    if features:
        rows = torch.arange(count)
        peers["F.embedding_bag"] = lambda: torch.nn.functional.embedding_bag(
            rows, source, bounds[:-1], mode=op
        )
    return partial(ik.segment_reduce, values, offsets=offsets, op=op), peers


def climatology(cells, days, axis):
    """Monthly means of float32, with missing values."""
    rng = random()
    values = rng.standard_normal((cells, days) if axis else (days, cells), np.float32)
    values[rng.random(values.shape) < 0.05] = np.nan
    months = np.arange(days) % 365 * 12 // 365
    return partial(ik.segment_reduce, values, months, 12, "mean", axis=axis, skipna=True), {
        "numpy_groupies": lambda: aggregate_nb(months, values, "nanmean", axis=axis),
        "numbagg": lambda: numbagg.group_nanmean(values, months, axis=axis, num_labels=12),
    }


def in_duckdb(table, columns):
    """Its table is loaded beforehand, and its groups may come in any order."""
    connection = duckdb.connect()
    connection.from_df(table).create("terms")
    query = f"select id, {', '.join(columns)} from terms group by id"
    return lambda: connection.execute(query).fetchnumpy()


def five_statistics(count, size):
    rng = random()
    values, ids = rng.standard_normal(count), rng.integers(0, size, count)
    table, ops = pd.DataFrame({"id": ids, "x": values}), ("count", "mean", "std", "min", "max")
    frame, each = pl.from_pandas(table), [getattr(pl.col("x"), op)().alias(op) for op in ops]
    return partial(ik.segment_reduce, values, ids, size, ops, ddof=1), {
        "pandas": lambda: table.groupby("id")["x"].agg(ops).T,
        "Polars": lambda: frame.group_by("id").agg(each),
        "DuckDB": in_duckdb(table, [f"{op.replace('std', 'stddev')}(x)" for op in ops]),
    }


def quantiles(count, size, q=None):
    """With no `q`, the median."""
    rng = random()
    values, ids = rng.standard_normal(count), rng.integers(0, size, count)
    table, op = pd.DataFrame({"id": ids, "x": values}), "quantile" if q else "median"
    frame, x, given = pl.from_pandas(table), pl.col("x"), {"q": q} if q else {}
    each = [x.quantile(k, "linear").alias(str(k)) for k in q] if q else x.median()
    return partial(ik.segment_reduce, values, ids, size, op, q=q), {
        "flox": lambda: flox.groupby_reduce(values, ids, func=op, finalize_kwargs=given)[0],
        "pandas": lambda: getattr(table.groupby("id")["x"], op)(**given),
        "Polars": lambda: frame.group_by("id").agg(each),
        "DuckDB": in_duckdb(table, [f"quantile_cont(x, {q})" if q else "median(x)"]),
    }


def median_climatology(cells, days, axis):
    """Each peer gets the layout that suits it: time last, or a column for each cell."""
    ours, _ = climatology(cells, days, axis)
    values, months = ours.args[:2]
    by_cell = np.ascontiguousarray(values if axis else values.T)
    table = pd.DataFrame(by_cell.T).add_prefix("x").assign(id=months)
    frame = pl.from_pandas(table)

    def with_flox():
        return np.moveaxis(flox.groupby_reduce(by_cell, months, func="nanmedian")[0], 1, axis)

    return partial(ik.segment_reduce, values, months, 12, "median", axis=axis, skipna=True), {
        "flox": with_flox,
        "pandas": lambda: table.groupby("id").median(),
        "Polars": lambda: frame.group_by("id").median(),
        "DuckDB": in_duckdb(table, [f"median(x{k})" for k in range(cells)]),
    }


def last_axis(rows, count, size):
    rng = random()
    values, ids = rng.standard_normal((rows, count)), rng.integers(0, size, count)
    source, index = torch.from_numpy(values), torch.from_numpy(ids).expand(rows, count)
    return partial(ik.segment_reduce, values, ids, size, axis=-1), {
        "numbagg": lambda: numbagg.group_nansum(values, ids, axis=-1, num_labels=size),
        "torch scatter_add_": lambda: source.new_zeros(rows, size).scatter_add_(1, index, source),
    }


def softmax(count, size, *heads):
    """The peer is PyTorch Geometric's spelling."""
    rng = random()
    values, ids = rng.standard_normal((count, *heads), np.float32), rng.integers(0, size, count)
    source, index = torch.from_numpy(values), torch.from_numpy(ids)
    spread = index.view(-1, *[1] * len(heads)).expand_as(source)

    def with_torch():
        table = source.new_zeros(size, *heads)
        table.scatter_reduce_(0, spread, source, "amax", include_self=False)
        shares = (source - table.index_select(0, index)).exp_()
        return shares.div_(table.zero_().scatter_add_(0, spread, shares).index_select(0, index))

    return partial(ik.segment_softmax, values, ids, size), {"torch": with_torch}


def bincount(count, size):
    ids = random().integers(0, size, count)
    return partial(ik.bincount, ids), {
        "np.bincount": partial(np.bincount, ids),
        "torch.bincount": torch.from_numpy(ids).bincount,
    }


def graph_sum(nodes, edges, width, skewed=False):
    """Weighted. Every contender is given the same CSR arrays, and sums in float32."""
    rng = random()
    features = rng.standard_normal((nodes, width), np.float32)
    sources = (rng.zipf(1.2, edges) if skewed else rng.integers(0, nodes, edges)) % nodes
    weights, offsets = rng.random(edges, np.float32), random_offsets(edges, nodes)
    table, rows, factors, bounds = map(torch.from_numpy, (features, sources, weights, offsets))
    matrix = scipy.sparse.csr_array((weights, sources, offsets), (nodes, nodes))
    tensor = torch.sparse_csr_tensor(bounds, rows, factors, matrix.shape, check_invariants=False)
    ours = partial(ik.segment_reduce, features, offsets=offsets, gather=sources, weights=weights)
    return partial(ours, acc_dtype=np.float32), {
        "F.embedding_bag": lambda: torch.nn.functional.embedding_bag(
            rows, table, bounds[:-1], mode="sum", per_sample_weights=factors
        ),
        "torch CSR": lambda: tensor @ table,
        "SciPy CSR": lambda: matrix @ features,
    }


MILLION = 10**6
CASES = {
    "sum_few": partial(by_ids, "sum", 6 * MILLION, 12),
    "sum_many": partial(by_ids, "sum", 6 * MILLION, 700_000),
    "sum_sorted": partial(by_ids, "sum", 6 * MILLION, 60_000, ordered=True),
    "max_sorted": partial(by_ids, "max", 6 * MILLION, 300_000, ordered=True),
    "mean": partial(by_ids, "mean", 6 * MILLION, 1000),
    "mean_many": partial(by_ids, "mean", 6 * MILLION, 300_000),
    "var": partial(by_ids, "var", 6 * MILLION, 1000),
    "argmax": partial(by_ids, "argmax", 3 * MILLION, 10_000),
    "mean_skipna": partial(by_ids, "mean", 6 * MILLION, 1000, missing=0.1),
    "sum_long_runs": partial(by_offsets, "sum", 6 * MILLION, 1000),
    "max_long_runs": partial(by_offsets, "max", 6 * MILLION, 1000, dtype=np.float32),
    "sum_short_runs": partial(by_offsets, "sum", 6 * MILLION, MILLION),
    "mean_runs_of_rows": partial(by_offsets, "mean", 500_000, 20_000, 32, dtype=np.float32),
    "sum_last_axis": partial(last_axis, 2000, 4000, 50),
    "climatology_time_last": partial(climatology, 5000, 3650, 1),
    "climatology_time_first": partial(climatology, 5000, 3650, 0),
    "five_statistics_few": partial(five_statistics, 6 * MILLION, 100),
    "five_statistics_many": partial(five_statistics, 6 * MILLION, 100_000),
    "median_few": partial(quantiles, 3 * MILLION, 100),
    "median_many": partial(quantiles, 3 * MILLION, 100_000),
    "quartiles": partial(quantiles, 3 * MILLION, 3000, [0.25, 0.5, 0.75]),
    "median_time_last": partial(median_climatology, 1000, 3650, 1),
    "median_time_first": partial(median_climatology, 1000, 3650, 0),
    "softmax": partial(softmax, 2 * MILLION, 100_000),
    "softmax_heads": partial(softmax, MILLION, 50_000, 4),
    "bincount": partial(bincount, 6 * MILLION, 1000),
    "graph_16": partial(graph_sum, 20_000, MILLION, 16),
    "graph_64": partial(graph_sum, 200_000, 2 * MILLION, 64),
    "graph_200_skewed": partial(graph_sum, 50_000, MILLION, 200, skewed=True),
}


def main():
    names, rounds = chosen_cases(__doc__, CASES, rounds=15)
    print_header("case", "indexkit, ms", "fastest peer", "its ms", "ratio", "in double")
    ratios = {}
    for name in names:
        ours, peers = CASES[name]()
        # The peers sum in other orders and precisions.
        expected = np.asarray(next(iter(peers.values()))())
        np.testing.assert_allclose(ours(), expected, rtol=1e-3, atol=1e-3, err_msg=name)
        own = {"ours": ours}
        if "acc_dtype" in ours.keywords:
            own["default"] = partial(ours, acc_dtype=None)
        times = race(own, peers, rounds)
        peer, best = fastest(times, peers)
        ratios[name] = best / times["ours"]
        cells = f"{times['ours'] * 1e3:.2f}", peer, f"{best * 1e3:.2f}", f"{ratios[name]:.2f}×"
        default = times.get("default")
        print_row(name, *cells, f"{default * 1e3:.2f} ms, {best / default:.2f}×" if default else "")
    print_summary("Against the fastest specialist", ratios)


if __name__ == "__main__":
    main()
