"""Compute a monthly climatology of daily readings with gaps, and check it against pandas.

One pass gives every statistic for all stations: the months are the segment ids, and `skipna` leaves
out the missing readings. The file has a header, ISO dates in its first column, and a station in
each other column. Commas, semicolons or tabs may separate them.

Needs pandas.
"""

import argparse
import calendar
import csv
import io
import sys
from pathlib import Path

import numpy as np

import indexkit as ik

try:
    import pandas as pd
except ImportError:
    sys.exit("This example needs pandas: pip install pandas")

STATISTICS = "count", "mean", "std", "min", "max"


def random_readings(stations: int = 500) -> pd.DataFrame:
    """Thirty years of temperatures. A tenth are missing, and the first station shuts each July."""
    rng, days = np.random.default_rng(0), pd.date_range("1991-01-01", "2020-12-31")
    seasons = 10 - 8 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365.25)
    readings = seasons[:, None] + rng.normal(0, 3, (len(days), stations))
    readings[rng.random(readings.shape) < 0.1] = np.nan
    readings[days.month == 7, 0] = np.nan
    return pd.DataFrame(readings, days).add_prefix("station ")


def read_readings(path: Path) -> pd.DataFrame:
    text = io.StringIO(path.read_text("utf-8-sig").lstrip("\n"))
    cells = pd.read_csv(
        text, sep=None, engine="python", header=None, dtype=str, skipinitialspace=True
    )
    cells = cells.dropna(how="all").dropna(how="all", axis=1).to_numpy()
    if min(cells.shape) < 2 or pd.isna(cells[1:, 0]).any():
        raise ValueError("each row needs a date and at least one station")
    dates = pd.to_datetime(cells[1:, 0], format="ISO8601")
    return pd.DataFrame(cells[1:, 1:], dates, cells[0, 1:]).astype(float)


def climatology(readings: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each statistic, an array of months × stations."""
    values, months = readings.to_numpy(), readings.index.month.to_numpy() - 1
    tables = ik.segment_reduce(values, months, 12, STATISTICS, skipna=True, ddof=1)
    return dict(zip(STATISTICS, tables, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?", type=Path, help="(default: random temperatures)")
    path = parser.parse_args().csv
    try:
        readings = read_readings(path) if path else random_readings()
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"error: {path}: {str(error).splitlines()[0]}")

    found = climatology(readings)
    days, stations = readings.shape
    print(f"{days:,} days at {stations:,} stations. The first is {readings.columns[0]}:")
    first = {op: table[:, 0] for op, table in found.items()}
    print(pd.DataFrame(first, calendar.month_abbr[1:]).round(2))

    by_month = readings.groupby(pd.Categorical(readings.index.month, range(1, 13)), observed=False)
    for op, table in found.items():
        np.testing.assert_allclose(table, by_month.agg(op), rtol=1e-9, atol=1e-9, err_msg=op)
    print("Every statistic agrees with pandas.")


if __name__ == "__main__":
    main()
