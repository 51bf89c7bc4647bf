"""Grid scattered points from a zarr store into an image of their mean values, chunk by chunk.

The store is a group with three arrays of one length: two coordinates and a value. It may be larger
than memory. Points outside the extent, or with a NaN, are left out.

Needs Dask, zarr and Matplotlib.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

try:
    import dask.array as da
    import zarr
    from dask.diagnostics import ProgressBar
    from matplotlib.figure import Figure

    import indexkit.dask as dk
except ImportError:
    sys.exit('This example needs Dask, zarr and Matplotlib: pip install "indexkit[examples]"')

CHUNK = 500_000  # points; a task should have milliseconds of work
MOST_PIXELS = 8192  # along a side, since the plot is drawn in memory


def write_spiral(path: str, points: int = 8 * CHUNK) -> None:
    """Two arms of points, whose values fall with the distance from the centre."""
    rng = da.random.default_rng(0)
    radius = rng.random(points, chunks=CHUNK)
    angle = 7 * radius + np.pi * rng.integers(0, 2, points, chunks=CHUNK)
    x, y, noise = (rng.normal(0, 0.04, points, chunks=CHUNK) for _ in range(3))
    x, y = x + radius * da.cos(angle), y + radius * da.sin(angle)
    for name, column in {"x": x, "y": y, "value": da.exp(-2 * radius) + noise}.items():
        column.astype(np.float32).to_zarr(path, component=name)


def open_columns(path: str | Path, names: list[str]) -> list[da.Array]:
    arrays = dict(zarr.open_group(path, mode="r").arrays())
    if missing := [name for name in names if name not in arrays]:
        raise ValueError(f"it has no array {missing[0]!r}, only {sorted(arrays)}; see --columns")
    columns = [arrays[name] for name in names]
    if any(c.shape != (columns[0].size,) or c.dtype.kind not in "biuf" for c in columns):
        found = ", ".join(
            f"{name} is {c.dtype} {c.shape}" for name, c in zip(names, columns, strict=True)
        )
        raise ValueError(f"the arrays must hold real numbers along one axis of one length: {found}")
    # Whole chunks of the store, as many as make about CHUNK points.
    return [da.from_zarr(c, chunks=c.chunks[0] * max(1, CHUNK // c.chunks[0])) for c in columns]


def extent_of(x: da.Array, y: da.Array) -> list[float]:
    ends = []
    for column in x, y:
        finite = da.isfinite(column)
        ends += [da.where(finite, column, np.inf).min(), da.where(finite, column, -np.inf).max()]
    return [float(end) for end in da.compute(*ends)]


def pixels_of(column: da.Array, low: float, high: float, size: int) -> da.Array:
    """The pixel of each coordinate, or -1. The last pixel includes its far edge."""
    if not 0 < high - low < np.inf:
        raise ValueError(f"cannot grid coordinates from {low} to {high}; see --extent")
    column = column.astype(np.float64)
    places = da.minimum((column - low) * (size / (high - low)), size - 1)
    return da.where((low <= column) & (column <= high), places, -1).astype(np.int32)


def grid(
    x: da.Array, y: da.Array, value: da.Array, extent: list[float], size: int
) -> tuple[da.Array, da.Array]:
    """Each pixel's sum of values, with the bits of `np.add.at`, and its number of points."""
    rows = da.where(da.isfinite(value), pixels_of(y, *extent[2:], size), -1)
    index = rows, pixels_of(x, *extent[:2], size)
    options = {"mode": "drop", "wrap_negative_indices": False}
    sums = dk.accumulate(da.zeros((size, size)), index, value, **options)
    counts = dk.accumulate(da.zeros((size, size), dtype=np.int64), index, 1, **options)
    return sums, counts


def plot(means: np.ndarray, extent: list[float], names: list[str]) -> Figure:
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": names[0], "ylabel": names[1]})
    image = axes.imshow(means, origin="lower", extent=extent, aspect="auto")
    figure.colorbar(image, label=f"mean of {names[2]}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", nargs="?", type=Path, help="a zarr group (default: a spiral)")
    parser.add_argument(
        "--columns",
        nargs=3,
        default=["x", "y", "value"],
        metavar=("X", "Y", "VALUE"),
        help="the arrays' names",
    )
    parser.add_argument(
        "--extent",
        nargs=4,
        type=float,
        metavar=("LEFT", "RIGHT", "BOTTOM", "TOP"),
        help="(default: all the points)",
    )
    parser.add_argument("--size", type=int, default=512, help="pixels along a side")
    parser.add_argument("--plot", type=Path, default="gridding.png", help="(default: %(default)s)")
    options = parser.parse_args()
    if not 1 <= options.size <= MOST_PIXELS:
        parser.error(f"--size must be from 1 to {MOST_PIXELS}")

    with tempfile.TemporaryDirectory() as scratch:
        if options.store is None:
            write_spiral(scratch)
        try:
            x, y, value = open_columns(options.store or scratch, options.columns)
            if not len(x):
                raise ValueError("it holds no points")
            with ProgressBar():
                extent = options.extent or extent_of(x, y)
                sums, counts = da.compute(*grid(x, y, value, extent, options.size))
        except (OSError, ValueError, RuntimeError) as error:  # the last, from a damaged chunk
            sys.exit(f"error: {options.store or 'the spiral'}: {error}")

    print(f"{counts.sum():,} of {len(x):,} points fell into {np.count_nonzero(counts):,} pixels")
    try:
        plot(np.ma.divide(sums, counts), extent, options.columns).savefig(options.plot, dpi=120)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot save the plot: {error}")
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
