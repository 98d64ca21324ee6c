"""Diagnosing text: numbers and dates left unparsed, ids, stray spellings, misread headers."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, islice
from typing import Any

import polars as pl

from glmpy.errors import GlmpyError, suggestion, warn

NAME = r"\.*[^\W\d][\w.]*"  # a name that needs no backticks in a formula

_MISSING_WORDS = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "-", "--", ".", "?"}
_CURRENCY = r"[$€£¥]"
_NUMBER = (
    rf"^\(?[-+\u2212]?\s*{_CURRENCY}?\s*[-+]?(\d[\d,.'\u2019\s]*|[.,]\d+)(e[-+]?\d+)?"
    rf"\s*(%|{_CURRENCY})?[-)]?$"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    rf"|\d\d?[-. ]*{_MONTH}[-, ]*\d{{2,4}}|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})([ t]\d.*)?$"
)
_LETTER = r"[^\W\d_\xb2\xb3\xb9\xbc-\xbe]"  # less the powers and fractions that \w takes in
_MEASUREMENT = (
    r"^[-+\u2212<>~]?\s*(?:\d[\d,.]*|[.,]\d+)\s*"
    rf"((?:{_LETTER}|[°/'\"])(?:{_LETTER}|[°/^²³23.%'\" ]){{0,11}})$"
)
_MAY_BE_UNPARSED = re.compile(rf"(?i)\W*(\d|{_MONTH} \d)")  # how all of those begin
_ORDINALS = {"st", "nd", "rd", "th"}
_MOSTLY = 0.8  # of the distinct values; the rest may be notes and markers
_MANY = 10  # this many distinct values of one shape are no coincidence


def listed(values: Iterable[Any], most: int = 8) -> str:
    """The first few values, quoted."""
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def unknown_column(name: str, names: Sequence[str], top: pl.DataFrame | None = None) -> str:
    """Say that a column is absent, and why if the header or the `top` rows show it."""
    message = f"The data has no column {name!r}."
    for header in names[:2] if len(names) <= 2 else ():
        for separator in ";\t|,":
            if separator in header:
                return (
                    f"{message} Its header is {header[:60]!r}: the file's separator is "
                    f"{separator!r}. Read it with pl.read_csv(..., separator={separator!r})."
                )
    for other in names:
        if other != name and other.strip("\ufeff\xa0 \t\"'") == name:
            return (
                f"{message} It has {other!r}, with padding in the header. "
                "Remove that with df.rename(str.strip)."
            )
    for index, row in enumerate(top.head(10).rows() if top is not None else ()):
        if any(isinstance(cell, str) and cell.strip() == name for cell in row):
            return (
                f"{message} That name is in row {index} of the data, so the file has lines above "
                f"its header. Read it with pl.read_csv(..., skip_rows={index + 1})."
            )
    return message + (suggestion(name, names) or f" Its columns are {listed(names)}.")


def _folded(text: str) -> str:
    return text.strip().lower()


def _mostly(words: list[str], matches: Callable[[str], Any]) -> bool:
    """Whether enough of them match. It stops at the first miss too many."""
    spare = max(len(words) - max(_MANY, math.ceil(_MOSTLY * len(words))), 0)
    return bool(words) and next(islice(filterfalse(matches, words), spare, None), None) is None


def _unparsed(name: str, values: Sequence[str], n_rows: int = 0) -> str | None:
    """What is wrong if these distinct strings are really numbers or dates, with the fix."""
    words = [word for word in map(_folded, values) if word not in _MISSING_WORDS]

    def example(matches: Callable[[str], Any]) -> str:
        return next(value for value in values if matches(_folded(value)))

    if _mostly(words, is_date := re.compile(_DATE).match):
        return (
            f"{name!r} holds dates as text, such as {example(is_date)!r}. Parse them with "
            f"pl.col({name!r}).str.to_date(format) or pl.read_csv(..., try_parse_dates=True)"
        )
    # A few labels that recur, such as doses, are a factor.
    many = len(words) >= _MANY and len(words) > min(2 * _MANY, n_rows / 3)
    if many and _mostly(words, measurement := re.compile(_MEASUREMENT).match):
        units = {word: found[1] for word in words if (found := measurement(word))}
        usual = {unit for unit, _ in Counter(units.values()).most_common(2)} - _ORDINALS
        if _mostly(words, measured := lambda word: units.get(word) in usual):
            return (
                f"{name!r} holds numbers as text, with a unit, such as {example(measured)!r}. "
                "If the unit is always the same, remove it with "
                f"pl.col({name!r}).str.extract(r'(-?[\\d.,]+)'), then cast"
            )
    if not _mostly(words, re.compile(_NUMBER).match):
        return None
    series = pl.Series(values, dtype=pl.String)
    numbers = series.cast(pl.Float64, strict=False)
    offending = series.filter(numbers.is_null()).to_list() if numbers.null_count() else []
    value = offending[0] if len(offending) else values[0]
    column, bare = f"pl.col({name!r})", value.strip()
    if not len(offending):
        fix = (
            "A row of units or of spaces can cause that. "
            f"Convert it with {column}.cast(pl.Float64, strict=False)"
        )
    elif bare.lower() in _MISSING_WORDS:
        fix = f"If that means missing, use pl.read_csv(..., null_values=[{value!r}])"
    elif bare != value:
        fix = f"Remove the spaces with {column}.str.strip_chars().cast(pl.Float64)"
    elif "," in value:
        fix = (
            "For a decimal comma use pl.read_csv(..., decimal_comma=True); for a thousands "
            f"separator, {column}.str.replace_all(',', '').cast(pl.Float64)"
        )
    elif value.startswith("#") or not any(character.isdigit() for character in value):
        fix = f"Remove that row, or make it missing with {column}.cast(pl.Float64, strict=False)"
    else:
        fix = f"Remove what is not part of the number with {column}.str.replace_all(...), then cast"
    return f"{name!r} holds numbers as text, such as {value!r}. {fix}"


def not_numbers(name: str, series: pl.Series) -> GlmpyError:
    """The error for text where numbers are needed."""
    values = series.drop_nulls().cast(pl.String).unique(maintain_order=True).to_list()
    cause = _unparsed(name, values)
    return GlmpyError(f"{cause or f'{name!r} must be numbers, but holds {listed(values, 4)}'}.")


def check_not_unparsed(name: str, levels: Sequence[str], n_rows: int) -> None:
    """Refuse a String column that should have been read as numbers or dates."""
    if not any(map(_MAY_BE_UNPARSED.match, levels)):
        return
    if not (cause := _unparsed(name, levels, n_rows)):
        return
    message = f"{cause}. To use it as a factor, write factor({quote(name)})."
    # Plain whole numbers that recur may be codes, made text on purpose.
    whole = all(level.removeprefix("-").isdecimal() for level in levels)
    if whole and len(levels) <= max(2 * _MANY, n_rows / 10):
        warn(f"{cause}. It is used as a factor; write factor({quote(name)}) to confirm that.")
    else:
        raise GlmpyError(message)


def check_not_id(name: str, n_levels: int, n_rows: int) -> None:
    """Refuse a column that `.` took in although it only tells the rows apart."""
    if n_levels >= _MANY and n_levels > 0.9 * n_rows:
        raise GlmpyError(
            f"{name!r} has {n_levels:,} different values in {n_rows:,} rows, like an id. Leave it "
            f"out with '. - {quote(name)}', or write factor({quote(name)}) to keep it."
        )


def near_duplicates(name: str, levels: Iterable[Any]) -> str | None:
    """A sentence on the levels that differ only by case or spaces, if there are any."""
    texts = [level for level in levels if isinstance(level, str)]
    plain = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    keys = ["".join(text.split()).strip("\0\u200b\ufeff").rstrip(".") for text in plain]
    if len(set(keys)) == len(keys):
        return None
    spellings = defaultdict(list)
    for key, text in zip(keys, texts, strict=True):
        spellings[key].append(text)
    alike = [text for group in spellings.values() if len(group) > 1 for text in group]
    return (
        f"{name!r} has levels that differ only by case, spaces or encoding: {listed(alike)}. Merge "
        f"them with pl.col({name!r}).str.normalize('NFKC').str.strip_chars(' .')"
        ".str.to_lowercase()."
    )


def warn_of_odd_levels(name: str, levels: Sequence[Any]) -> None:
    """Warn of levels that look like slips of spelling, or like missing values."""
    if message := near_duplicates(name, levels):
        warn(message)
    markers = [v for v in levels if isinstance(v, str) and _folded(v) in _MISSING_WORDS]
    if markers:
        warn(
            f"{name!r} has {listed(markers)} as a level. If that means missing, read the file "
            f"with pl.read_csv(..., null_values={markers!r})."
        )


def quote(name: str) -> str:
    """A column's name as it is written in a formula."""
    return name if re.fullmatch(NAME, name) else f"`{name}`"
