"""Race flox on our kernels against its own default: `python -m asv_benchmarks.with_flox`.

Both are called through `xarray_reduce`, on ten years of daily float32 maps with missing values.
"""

import argparse
from functools import partial

import numpy as np
import xarray as xr
from flox.xarray import xarray_reduce

from indexkit.flox import aggregation

from .timing import print_header, print_row, print_summary, race

NAMES = ["sum", "mean", "nanmean", "count", "nanstd", "nanmax", "nanmedian"]


def rain():
    rng = np.random.default_rng(0)
    values = rng.random((3650, 60, 90), np.float32)
    values[rng.random(values.shape) < 0.05] = np.nan
    time = xr.date_range("2001", periods=len(values))
    return xr.DataArray(values, {"time": time}, ("time", "lat", "lon"), name="rain")


def climatology(array, func):
    how = {"func": func}
    if isinstance(func, str) and func != "count":
        how = {"func": func.removeprefix("nan"), "skipna": func.startswith("nan")}
    return xarray_reduce(array, array.time.dt.month, **how).compute()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    whole = rain()
    for label, array in {"In memory": whole, "A chunk a year": whole.chunk(time=365)}.items():
        print_header(label, "indexkit, ms", "flox, ms", "ratio")
        ratios = {}
        for name in args.names:
            if array.chunks and "median" in name:
                continue  # it needs whole groups in each chunk
            ours, theirs = [partial(climatology, array, f) for f in (aggregation(name), name)]
            xr.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
            times = race({"ours": ours}, {"flox": theirs}, args.rounds)
            ratios[name] = times["flox"] / times["ours"]
            print_row(name, *[f"{t * 1e3:.1f}" for t in times.values()], f"{ratios[name]:.2f}×")
        print_summary("Against flox's default", ratios)


if __name__ == "__main__":
    main()
