"""Hourly weather from a TMY3 file or from a user's own table. docs/household.md has the rules."""

import csv
import io
import os
import re
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd

from marl_nb.envs.timestamps import cell_error, read_times

MAX_BYTES = 100_000_000
MAX_CELLS = 20_000_000
MAX_HOLE = 3
"""The most hours in a row without a value that are filled in."""
HEADER_ROWS = 100
"""The header is looked for in this many rows."""

REQUIRED = ("time", "temperature", "irradiance")
NAMES = {name: name for name in (*REQUIRED, "price", "load", "date")} | {
    "timestamp": "time",
    "datetime": "time",
    "drybulb": "temperature",
    "ghi": "irradiance",
}
# For each measured column: its unit, the values that can be real, and units that it is not in.
MEASURES = {
    "temperature": ("°C", -90, 60, r"(deg(rees)?)?(f|fahrenheit|k|kelvin)"),
    "irradiance": ("W/m²", -50, 2000, r"(kw|[km]?j|lux|lx).*"),
    "price": ("any currency per kWh", -1e6, 1e6, r"(?!)"),
    "load": ("kW", 0, 100, r"wh?|watts?|mwh?"),
}
DECORATION = "[€$£]|(?<=[0-9])[ '’\xa0\u202f](?=[0-9]{3})"
"""Currency signs, and spaces or apostrophes between thousands."""
UNCLEAR = r"-?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,013, whose one mark may set off thousands or decimals."""
TOTAL = r"(grand )?(totals?|sum|average|mean|min(imum)?|max(imum)?):?"
"""What stands for the time in a spreadsheet's summary row."""
HOUR = pd.Timedelta(hours=1)


def read_weather(csv_path: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """One row for each hour of each whole day in the file, indexed by the start of the hour.

    The columns are `temperature` (°C) and `irradiance` (W/m²), with `price` and `load` (kW) if the
    file has them. The default file is NREL's typical year for Greensboro, North Carolina.
    """
    if csv_path is None:
        return _shipped().copy()
    path = _locate(csv_path)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"The limit is {MAX_BYTES // 10**6} MB. Keep fewer rows or columns.")
        return _hourly(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


@cache
def _shipped() -> pd.DataFrame:
    return _hourly((resources.files("marl_nb") / "data/greensboro_tmy3.csv").read_text("utf-8"))


def _locate(csv_path: str | os.PathLike[str]) -> Path:
    typed = os.fspath(csv_path)
    # Windows' "Copy as path" adds quotes, and its backslashes mean nothing on other systems.
    for spelling in (typed, typed.strip().strip('"').replace("\\", "/")):
        if (path := Path(spelling).expanduser()).is_file():
            return path
    advice = f"The working folder is {Path.cwd()}."
    if not typed.isprintable():
        advice = (
            r'Python took a backslash for an escape. Put r before the quotes: r"C:\temp\a.csv".'
        )
    raise FileNotFoundError(f"There is no weather file at {typed!r}. {advice}")


def _hourly(text: str) -> pd.DataFrame:
    cells = _columns(text)
    measured = {name: cells[name] for name in MEASURES if name in cells}
    stamps = cells["time"]
    typical = "date" in cells and _key(cells["temperature"].name) == "drybulb"
    if "date" in cells:
        stamps = (cells["date"] + " " + stamps).rename(f"{cells['date'].name} + {stamps.name}")
    times = read_times(stamps, typical).sort_values(kind="stable")
    values = pd.DataFrame({name: _numbers(name, measured) for name in measured}).loc[times.index]
    values["irradiance"] = values["irradiance"].clip(lower=0)  # sensors read below zero at night

    hours = times.dt.floor("h")
    _refuse_repeats(stamps, times, values)
    _refuse_holes(stamps, hours, values, measured)
    if "load" in cells and _unit(cells["load"].name) == "kwh" and times.diff().median() < HOUR:
        raise ValueError(
            f"Column {cells['load'].name!r} is energy, in rows finer than an hour. Give it in kW."
        )

    table = values.groupby(hours.rename("time")).mean().asfreq("h")
    if "price" in table:
        table["price"] = table["price"].ffill()  # a tariff moves in steps
    table = table.interpolate(limit_direction="both").round(6)
    whole = table[table.groupby(table.index.normalize()).transform("size") == 24]
    if len(whole) < 48:
        raise ValueError(
            f"Column {stamps.name!r} runs from {times.iloc[0]} to {times.iloc[-1]}. At least two "
            "whole days are needed, one to train on and one to test on. A week is enough."
        )
    return whole


def _key(title: str) -> str:
    """A column's title without its case, spaces, punctuation or unit."""
    return re.sub(r"[\s\"'#*./:_-]", "", re.split(r"[(\[°]", title.lower())[0])


def _unit(title: str) -> str:
    return re.sub(r"[^a-z]", "", "".join(re.split(r"[(\[°]", title.lower())[1:]))


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The place, separator and titles of the row that names most of the columns we know."""
    candidates = [
        (place, separator, next(csv.reader([line[:100_000]], delimiter=separator), []))
        for place, line in enumerate(lines)
        for separator in ",;\t|"
    ]
    return max(
        candidates,
        key=lambda c: (len({NAMES.get(_key(title)) for title in c[2]} - {None}), len(c[2]) > 1),
    )


def _columns(text: str) -> dict[str, pd.Series]:
    """The text of each column that we know, named by its title and indexed by row number."""
    lines = text.split("\n", HEADER_ROWS)
    start, separator, titles = _header(lines[:HEADER_ROWS])
    titles = [title.strip(' "') for title in titles]
    places = _places(titles, start + 1)
    width = len(titles) + 4  # some room for separators at the end of a row
    if width * text.count("\n") > MAX_CELLS:
        raise ValueError(f"The limit is {MAX_CELLS:,} cells. Keep fewer rows or columns.")
    table = pd.read_csv(
        io.StringIO("\n" * start + "\n".join(lines[start:])),  # pandas' errors keep the row numbers
        sep=separator,
        names=range(width),
        skiprows=start,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    table.index += start + 1
    known = pd.DataFrame({name: table[place].str.strip() for name, place in places.items()})
    has_values = (known.filter(list(MEASURES)) != "").any(axis=1)
    is_header = (known == known.iloc[0]).all(axis=1)  # again where files were joined
    is_total = known.get("date", known["time"]).str.fullmatch(TOTAL, case=False)
    known = known[has_values & ~is_header & ~is_total]
    if len(known) and not known.iloc[0].str.contains(r"(?<![m^])\d").any():  # a row of units
        for name, unit in known.iloc[0].items():
            titles[places[name]] += f" ({unit})" if unit else ""
        known = known.iloc[1:]
    if known.empty:
        raise ValueError(f"There are no values below the header in row {start + 1}.")

    named = max(place for place, title in enumerate(titles) if title.strip()) + 1
    if separator == "," and (extra := (table.loc[known.index, named:] != "").any(axis=1)).any():
        row = extra.idxmax()
        raise ValueError(
            f"Row {row} has more values than the header has titles: "
            f"{','.join(table.loc[row]).rstrip(',')[:80]!r}. If the numbers have decimal commas, "
            "separate the columns with semicolons."
        )
    return {
        name: known[name].rename(titles[place])
        for name, place in places.items()
        if name in REQUIRED or (known[name] != "").any()
    }


def _places(titles: list[str], row: int) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, title in enumerate(titles):
        if (name := NAMES.get(_key(title))) is None:
            continue
        if name in places:
            raise ValueError(
                f"Row {row} has two columns for {name}: {titles[places[name]]!r} and {title!r}. "
                "Remove or rename one."
            )
        places[name] = place
    if "time" not in places and "date" in places:
        places["time"] = places.pop("date")
    if missing := [name for name in REQUIRED if name not in places]:
        raise ValueError(
            f"There is no column {' or '.join(map(repr, missing))}. The nearest thing to a header "
            f"is row {row}: {', '.join(titles)[:200]!r}. Expected a TMY3 file, or a CSV file in "
            "UTF-8 with time, temperature and irradiance, and optionally price and load."
        )
    return places


def _numbers(name: str, columns: dict[str, pd.Series]) -> pd.Series:
    """One column as numbers, with NaN for an empty cell."""
    cells = columns[name]
    unit, low, high, other_units = MEASURES[name]
    if re.fullmatch(other_units, _unit(cells.name)):
        raise ValueError(f"Column {cells.name!r} must be in {unit}. Convert it.")
    text = cells.str.replace(DECORATION, "", regex=True)
    text = text.str.strip().str.replace("\N{MINUS SIGN}", "-")

    grouped = text.str.fullmatch(r"-?\d{1,3}(?:,\d{3}\.|\.\d{3},)\d+")
    unclear = text.str.fullmatch(UNCLEAR)
    if unclear.any() and high > 1000:
        marks = _decimal_marks([cells]) or _decimal_marks(list(columns.values()))
        if not marks and name == "irradiance":
            problem = "is ambiguous: the mark may set off thousands or decimals. Leave it out."
            raise cell_error(cells, unclear.idxmax(), problem)
        if len(marks) == 1:
            grouped |= unclear & ~text.str.contains(marks[0], regex=False)
    text[grouped] = text[grouped].str.replace("[.,]", "", n=1, regex=True)

    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    if (words := ~np.isfinite(values) & (cells != "")).any():
        problem = "is not a number. Correct it, or leave the cell empty."
        raise cell_error(cells, words.idxmax(), problem)
    if (unreal := (values < low) | (values > high)).any():
        problem = f"is not between {low:g} and {high:g}. The column must be in {unit}."
        raise cell_error(cells, unreal.idxmax(), f"{problem} Leave a missing value empty.")
    return values


def _decimal_marks(columns: list[pd.Series]) -> list[str]:
    """The marks that these columns use where they can only be decimal marks."""
    cells = pd.concat(columns).drop_duplicates()
    clear = cells[~cells.str.fullmatch(UNCLEAR)]
    return list(clear.str.extract(r"([.,])\d+$")[0].dropna().unique())


def _refuse_repeats(stamps: pd.Series, times: pd.Series, values: pd.DataFrame) -> None:
    """A time may come again with other values only in the one hour of a clock change."""
    distinct = times[~values.assign(time=times).duplicated()]
    again = distinct[distinct.duplicated()]
    wait = again.dt.floor("h").diff()
    wrong = again.duplicated() | ((wait >= HOUR) & (wait < pd.Timedelta(days=30)))
    if wrong.any():
        row = wrong.idxmax()
        raise cell_error(
            stamps,
            row,
            f"is also in row {(times == times[row]).idxmax()}, with other values, and times repeat "
            "more often than a clock change explains. Give each row its own date and time.",
        )


def _refuse_holes(
    stamps: pd.Series, hours: pd.Series, values: pd.DataFrame, cells: dict[str, pd.Series]
) -> None:
    advice = f"At most {MAX_HOLE} are filled in."
    missing = hours.diff() / HOUR - 1
    if (long := missing > MAX_HOLE).any():
        row = long.idxmax()
        before = hours.index[hours.index.get_loc(row) - 1]
        problem = f"follows a hole of {missing[row]:.0f} hours after {stamps[before]!r}. {advice}"
        raise cell_error(stamps, row, problem)
    for name, column in values.items():
        # Each run of empty cells lies between two hours that have a value, or an end of the file.
        filled = hours.where(column.notna())
        last = filled.ffill().fillna(hours.iloc[0] - HOUR)
        missing = (filled.bfill().fillna(hours.iloc[-1] + HOUR) - last) / HOUR - 1
        if (long := missing > MAX_HOLE).any():
            row = long.idxmax()
            problem = f"at {stamps[row]!r} starts a hole of {missing[row]:.0f} hours. {advice}"
            raise cell_error(cells[name], row, problem)
