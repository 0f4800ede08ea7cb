"""Dates and times as people write them, read without guessing between day and month."""

import re
from datetime import datetime

import pandas as pd

STAMP = (
    r"^(?P<date>.*?)"
    r"(?:(?:[\s,_t-]+(?:at\s)?)(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)|(?=\s*[ap]\.?m))"
    r"(?:[:.](?P<second>\d\d(?:\.\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt|uhr|[a-z]{1,3}t)?\s*(?:[+-]\d\d(?::?\d\d)?)?)?$"
)
COMPACT = r"^(\d{8})[t:_ ]?(\d\d)(\d\d)(?:\d\d)?"
LONGEST = 60
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
TYPICAL_YEAR = 2001
"""The year given to a TMY3 file, whose months come from different years. It has 365 days."""


def cell_error(cells: pd.Series, row: int, problem: str) -> ValueError:
    """An error about one cell of a column whose index holds the file's row numbers."""
    return ValueError(f"Column {cells.name!r}, row {row}: {cells[row][:LONGEST]!r} {problem}")


def read_times(cells: pd.Series, typical: bool = False) -> pd.Series:
    """The time on the wall clock that each cell names. An offset from UTC is ignored.

    With `typical`, the cells are a TMY3 file's: each names the end of an hour, and the start of
    that hour in `TYPICAL_YEAR` is returned.
    """
    text = cells.str[:LONGEST].str.lower().str.replace(COMPACT, r"\1 \2:\3", regex=True)
    parts = text.str.extract(STAMP)
    hour, minute, second = (
        parts[name].astype(float).fillna(0) for name in ("hour", "minute", "second")
    )
    twelve = parts["half"].notna()
    wrong = (minute > 59) | (second > 60) | (twelve & (hour > 12))
    hour = hour.where(~twelve, hour % 12 + 12 * (parts["half"] == "p"))
    clock = (3600 * hour + 60 * minute + second).round()
    wrong |= clock > 24 * 3600
    if wrong.any():
        raise cell_error(cells, wrong.idxmax(), "is not a time of day.")
    days = _days(cells, parts["date"].fillna(""), typical)
    if typical:
        if (clock[days == days.min()] == 0).any():  # a spreadsheet has turned 24:00 into 0:00
            clock = clock.replace(0, 24 * 3600)
        clock -= 3600
    return days + pd.to_timedelta(clock, unit="s")


def _days(cells: pd.Series, dates: pd.Series, typical: bool) -> pd.Series:
    """Try each order of day, month and year, and keep the one that puts the rows closest."""
    distinct = dates.drop_duplicates()
    readings = {
        order: pd.Series([_day(text, order, typical) for text in distinct], distinct.index, "M8[s]")
        for order in ORDERS
    }
    scores = {
        order: (days.isna().sum(), days.max() - days.min()) for order, days in readings.items()
    }
    best = min(scores, key=scores.__getitem__)
    days = readings[best]
    if days.isna().any():
        raise cell_error(
            cells,
            days.isna().idxmax(),
            "is not a date and time, or not in the order of the other rows. "
            "Write it, or have the spreadsheet format it, as 2024-01-31 13:00.",
        )
    for order, other in readings.items():
        if scores[order] == scores[best] and not other.equals(days):
            raise cell_error(
                cells,
                (other != days).idxmax(),
                f"is ambiguous: it may be {ORDERS[best]} or {ORDERS[order]}, and the other rows "
                "do not tell which. Write dates as 2024-01-31.",
            )
    return dates.map(pd.Series(days.to_numpy(), distinct.to_numpy()))


def _day(text: str, order: str, typical: bool) -> datetime | None:
    """The day that `text` names, taking its parts in `order` unless it shows its own."""
    compact = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text)
    parts = list(compact.groups()) if compact else re.findall(rf"\d+|{'|'.join(MONTHS)}", text)
    if len(parts) != 3:
        return None
    if len(parts[0]) == 4:
        order = "ymd"
    elif parts[0] in MONTHS:
        order = "mdy"
    elif parts[1] in MONTHS and order == "mdy":
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    spelling = f"%{'Y' if len(year) == 4 else 'y'} %m %d"
    number = MONTHS.index(month) + 1 if month in MONTHS else month
    try:
        found = datetime.strptime(f"{year} {number} {day}", spelling)
        return found.replace(year=TYPICAL_YEAR) if typical else found
    except ValueError:
        return None
