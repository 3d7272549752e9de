"""Parsing dates and times in common export formats to seconds since the epoch."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import polars as pl
from dateutil import parser

SECONDS_PER_YEAR = 366 * 86_400
"""A timestamp without a year parses to less than this."""
TIME_ZONE_PATTERN = r"[\d M]([A-Z]{1,4}T|[A-Z][a-z]+/\w+)(?: \d{4})?$"
"""A named time zone, whose offset is ambiguous: CST denotes three zones."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIME_OF_DAY_PATTERN = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?:\s*([ap])\.?\s?m\b\.?)?", re.IGNORECASE)
_NUMERIC_DATE_PATTERN = r"(?:^|\s)(\d\d?)([./-])(\d\d?)[./-](\d\d+)"
_TIMESTAMP_REPLACEMENTS = {
    r"\(.*\)|[\[\]]|\bUhr\b|[A-Z][a-z]+/\w+$": "",
    r"(GMT|UTC)([+-])": "${2}",  # dateutil would invert the sign, as POSIX does
    r"([+-]\d{4}) [A-Z]+$": "${1}",
    r"(\d)[年月]": "${1}-",
    r"(\d)日|(/\d{4}):": "${1}${2} ",
    r"(\s\d\d?)\.(\d\d)\.(\d\d)(\s|$)": "${1}:${2}:${3} ",
    r"(^|\s)(\d\d?)[.,](\d\d)(\s|$)": "${1}${2}:${3} ",
}


class DateOrder(NamedTuple):
    dayfirst: bool = False
    yearfirst: bool = False


def normalize_timestamps(texts: pl.Series) -> pl.Series:
    for pattern, replacement in _TIMESTAMP_REPLACEMENTS.items():
        texts = texts.str.replace_all(pattern, replacement)
    return texts.str.strip_chars()


def infer_date_orders(texts: pl.Series) -> list[DateOrder]:
    """Return the field orders that fit every date such as 01/02/24 in `texts`, or both common ones if none does."""
    parts = texts.str.extract_groups(_NUMERIC_DATE_PATTERN).struct.unnest().drop_nulls()
    if parts.is_empty():
        return [DateOrder()]
    first, second, third = (parts[group].cast(pl.Float64, strict=False) for group in "134")
    validity_by_order = {
        DateOrder(): first <= 12,
        DateOrder(dayfirst=True): second <= 12,
        DateOrder(yearfirst=True): (second <= 12) & (third <= 31) & (parts["2"] == "-"),
    }
    return [date_order for date_order, is_valid in validity_by_order.items() if is_valid.all()] or [
        DateOrder(),
        DateOrder(dayfirst=True),
    ]


def parse_timestamp(text: str, date_order: DateOrder) -> float | None:
    """Return `text` as seconds since the epoch, or None if it is not a date or a time."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:  # dateutil is slow, so it parses only the date, which is cached
        if (midnight := _parse_date_to_seconds(_TIME_OF_DAY_PATTERN.sub("00:00", text[:100], 1), date_order)) is None:
            return None
        if not (time_match := _TIME_OF_DAY_PATTERN.search(text)):
            return midnight
        hour, minute, second, meridiem = time_match.groups()
        hours = int(hour)
        if meridiem:
            hours = hours % 12 + (12 if meridiem in "pP" else 0)
        return midnight + 3600 * hours + 60 * int(minute) + float(second or 0)
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH).total_seconds()


@lru_cache(maxsize=4096)
def _parse_date_to_seconds(text: str, date_order: DateOrder) -> float | None:
    order = DateOrder() if re.match(r"\d{4}", text) else date_order  # dateutil would read 2024/01/02 as February
    try:
        date = parser.parse(text, default=_EPOCH, tzinfos=lambda _, offset: offset or 0, **order._asdict())
        return float((date - _EPOCH).total_seconds())
    except (ValueError, OverflowError):
        return None
