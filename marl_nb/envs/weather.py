"""Hourly weather on the local clock, from a download or a user's table. See docs/household.md."""

import io
import os
import re
from contextlib import suppress
from datetime import timedelta, timezone
from importlib import resources
from pathlib import Path
from typing import NamedTuple
from warnings import warn
from zoneinfo import ZoneInfo

import pandas as pd

from marl_nb.envs.timestamps import read_times, refuse, spell_numbers
from marl_nb.envs.weather_table import MEASURES, read_columns, read_numbers

MAX_BYTES = 100_000_000
MAX_HOLE = 3  # the most hours in a row without a value that are filled in
HOUR, DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
TYPICAL_YEAR = pd.date_range("2001", periods=8760, freq="h", name="time")
ASK_ZONE = 'Name the house\'s time zone, as in HouseholdEnv(path, time_zone="Europe/Rome").'
# "Time zone: UTC" or "times are in UTC" above a table, or a column of zones in it.
ZONE_NOTE = r"(?i)time(?:.?zone(?:\W+|.*\n.*[,;\t|])|\w* (?:are )?in )((?:utc|gmt)\b[ \d:+-]*)"


class Rows(NamedTuple):
    """A file's rows, and what it says about their clock."""

    cells: dict[str, pd.Series]
    times: pd.Series
    offsets: pd.Series  # hours ahead of UTC, or NaN
    zone: str | float | None = None  # the place's own
    longitude: float | None = None
    ending: bool = False  # a stamp ends its period
    typical: bool = False  # the years mean nothing


def read_weather(
    csv_path: str | os.PathLike[str] | None = None, time_zone: str | float | None = None
) -> pd.DataFrame:
    """One row for each hour of each whole day in the file, indexed by the start of the hour.

    The columns are `temperature` (°C) and `irradiance` (W/m²), with `price` and `load` (kW) if the
    file has them. `time_zone` is a name, or hours ahead of UTC. The default file is NREL's typical
    year for Greensboro, North Carolina.
    """
    if csv_path is None and time_zone is None:
        with (resources.files("marl_nb") / "data/greensboro_tmy3.csv").open("rb") as file:
            year = pd.read_csv(file, header=2, names=["d", "t", "irradiance", "temperature"])
        return year[["temperature", "irradiance"]].astype(float).set_axis(TYPICAL_YEAR)
    if csv_path is None:
        raise ValueError("time_zone is for a weather file of your own. Pass its path too.")
    path = _locate(os.fspath(csv_path))
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"The limit is {MAX_BYTES // 10**6} MB. Keep fewer rows or columns.")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        return _hourly(_download(path, text) or _table(text), time_zone)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _locate(typed: str) -> Path:
    # Windows' "Copy as path" adds quotes, and its backslashes mean nothing on other systems.
    for spelling in (typed, typed.strip().strip('"').replace("\\", "/")):
        if (path := Path(spelling).expanduser()).is_file():
            return path
    escape = r'Python took a backslash for an escape. Put r before the quotes: r"C:\temp\a.csv".'
    advice = f"The working folder is {Path.cwd()}." if typed.isprintable() else escape
    raise FileNotFoundError(f"There is no weather file at {typed!r}. {advice}")


def _download(path: Path, text: str) -> Rows | None:
    """A file in a published format, or None if pvlib cannot read it as one."""
    head = text[:5000]
    found = re.match(
        r"(?P<epw>LOCATION,)|(?P<nsrdb>Source,Location ID,)|(?P<csv>Latitude \(decimal)"
        r'|(?P<json>\{\s*"inputs")|.*\n(?:(?P<tmy3>Date \(MM/DD/YYYY\),)|ObservationTime\(LST)',
        head,
    )
    if not found:
        return None
    from pvlib import iotools  # slow to import

    kind = found.lastgroup
    if kind == "csv":  # a spreadsheet pads short rows
        text = "\n".join(line.rstrip(",") for line in text.split("\n"))
    file = io.StringIO(text)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if kind in ("csv", "json"):
            hourly = "time(UTC)" not in head
            read = iotools.read_pvgis_hourly if hourly else iotools.read_pvgis_tmy
            data, meta = read(file if hourly else io.BytesIO(text.encode()), kind)
            meta = meta["inputs"].get("location", meta["inputs"])
        elif kind in ("epw", "nsrdb"):
            data, meta = (iotools.read_epw if kind == "epw" else iotools.read_nsrdb_psm4)(file)
        else:
            read = iotools.read_tmy3 if kind == "tmy3" else iotools.read_solaranywhere
            data, meta = read(path, encoding="latin-1")
        zone, offset = meta.get("TZ", meta.get("Local Time Zone")), data.index[0].utcoffset() / HOUR
        if kind == "epw" and meta["data_type"] == "ECMWF/ERA":  # PVGIS: UTC, whatever it says
            zone, offset = None, 0
        sun = data[list(data.filter(regex="^poa_")) or ["ghi"]].sum(axis=1, skipna=False)
        table = pd.DataFrame({"temperature": data["temp_air"], "irradiance": sun}).astype(float)
        table = table.round(2).tz_localize(None).reset_index(names="time")
        table.index += 1 + len(re.split(r"\n(?:\d{4},|\d{8}:|\d+/)", head)[0].split("\n"))
        cells, times = dict(table.astype(str).mask(table.isna(), "").items()), table["time"]
        ending = kind == "tmy3" or "End of Period" in head
        typical = kind == "tmy3" or times.diff().abs().max() >= DAY
        offsets = pd.Series(offset, times.index)
        return Rows(cells, times, offsets, zone, meta["longitude"], ending, typical)
    return None


def _table(text: str) -> Rows:
    cells = read_columns(text)
    stamps = spell_numbers(cells["time"])
    if "date" in cells:
        dates = spell_numbers(cells.pop("date")).str.replace(" 00:00(:00)?$", "", regex=True)
        stamps = (dates + " " + stamps).rename(f"{dates.name} + {stamps.name}")
    cells["time"], head = stamps, text[:5000]
    note = "utc_offset_seconds" not in head and re.search(ZONE_NOTE, head)
    times, offsets = read_times(stamps, f"{stamps.name} {note[1] if note else ''}")
    if meteo := re.search(r"utc_offset_seconds.*\n(.*)", head):  # Open-Meteo
        if not (site := re.search(r"(-?[\d.]+),[^,]*,(-?\d+),([^,]+)", meteo[1].partition(",")[2])):
            raise ValueError("Open-Meteo's row 2 has been changed. Use the file as downloaded.")
        sun = cells["irradiance"]  # the mean of the period before
        cells["irradiance"] = sun.shift(-1 if times.is_monotonic_increasing else 1, fill_value="")
        zone = None if site[3] in ("GMT", "UTC") else site[3]
        return Rows(cells, times, offsets.fillna(int(site[2]) / 3600), zone, float(site[1]))
    # A TMY3 file that a spreadsheet has saved again is beyond pvlib.
    tmy3 = stamps.name == "Date (MM/DD/YYYY) + Time (HH:MM)" and times.iloc[0].hour == 1
    tmy3 &= cells["temperature"].name == "Dry-bulb (C)"
    ending = tmy3 or bool(re.search(r"(?<![A-Za-z])(end|END)|End", stamps.name))
    return Rows(cells, times, offsets, ending=ending, typical=tmy3)


def _local_times(rows: Rows, zone: str | float | None, step: pd.Timedelta) -> pd.Series:
    """When each row's period starts, on the clock of the house."""
    times, offsets = rows.times, rows.offsets
    if rows.ending:  # where 24:00 has turned into 0:00 of the same day, it gets its day back
        times = times.mask((times.diff() == step - DAY) & (times.dt.hour == 0), times + DAY) - step
    if rows.typical:
        times = times.map(lambda t: t.replace(2001, day=min(t.day, 28) if t.month == 2 else t.day))
    if zone is not None and offsets.isna().all():
        warn('time_zone moves no stamp. If they are in UTC, title them "time (UTC)".', stacklevel=5)
    zone = rows.zone if zone is None else zone
    if zone is None and rows.longitude is not None:
        zone = round(rows.longitude / 15)
        warn(f"Moved from UTC to UTC{zone:+}, going by the longitude. {ASK_ZONE}", stacklevel=5)
    if zone is None:
        if (offsets == 0).all() or offsets.max() - offsets.min() > 1:
            refuse(rows.cells["time"], offsets.notna(), f"is in UTC or in mixed zones. {ASK_ZONE}")
        return times
    try:
        clock = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(hours=zone))
    except (LookupError, ValueError, TypeError, OSError):
        raise ValueError(f"There is no time zone {zone!r}. {ASK_ZONE}") from None
    utc = (times - pd.to_timedelta(offsets, unit="h")).dt.tz_localize("UTC")
    times = utc.dt.tz_convert(clock).dt.tz_localize(None).fillna(times)
    if rows.typical and len(times) * step == 365 * DAY:  # what left one end joins the other
        times = TYPICAL_YEAR[0] + (times - TYPICAL_YEAR[0]) % (365 * DAY)
    return times


def _hourly(rows: Rows, zone: str | float | None) -> pd.DataFrame:
    cells, stamps = rows.cells, rows.cells["time"]
    step = rows.times.drop_duplicates().sort_values().diff().fillna(HOUR).median()
    times = _local_times(rows, zone, step).sort_values(kind="stable")
    values = {name: read_numbers(name, cells, step / HOUR) for name in MEASURES if name in cells}
    table = pd.DataFrame({"time": times} | values).loc[times.index]
    hours = times.dt.floor("h").astype(TYPICAL_YEAR.dtype)

    again = times[~table.duplicated()].loc[lambda distinct: distinct.duplicated()]
    wrong = again.duplicated() | hours[again.index].diff().between(HOUR, 30 * DAY)
    refuse(stamps, wrong, "comes again with other values, more often than a clock change explains.")
    for name, column in table.items():
        filled = hours.where(column.notna())  # a hole lies between two of these, or at an end
        before = filled.ffill().shift().fillna(hours.iloc[0] - HOUR)
        hole = (filled.bfill().fillna(hours.iloc[-1] + HOUR) - before) / HOUR - 1
        size = hole[(hole > MAX_HOLE).idxmax()]
        problem = f"{'follows' if name == 'time' else 'starts'} a hole of {size:.0f} hours."
        refuse(cells[name], hole > MAX_HOLE, f"{problem} At most {MAX_HOLE} are filled in.")

    table["irradiance"] = table["irradiance"].clip(lower=0)  # sensors read below zero at night
    table = table.assign(time=hours).groupby("time").mean().asfreq("h")
    table = table.fillna(table.filter(["price"]).ffill())  # a tariff moves in steps
    table = table.interpolate(limit_direction="both").round(6)
    whole = table[table.groupby(table.index.normalize()).transform("size") == 24]
    if len(whole) < 48:
        span = f"Column {stamps.name!r} runs from {times.iloc[0]} to {times.iloc[-1]}."
        raise ValueError(f"{span} At least two whole days are needed, to train on and to test on.")
    return whole
