"""The parts of a summary, each of which renders as text and as HTML."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

_WIDTH = 88
# No colour is set but a translucent grey, so the page's own theme shows through.
_CELL = "padding:0.15em 0.7em;border:none;vertical-align:top;"
_RULE = "border-bottom:1px solid rgba(128,128,128,0.6);"
_TABLE = "border-collapse:collapse;border:none;margin:0.2em 0 0.8em;color:inherit;font-size:inherit"


def shown(value: Any) -> str:
    """A value as a reader wants it: four significant digits, and text on one line."""
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _width(text: str) -> int:
    """In a terminal's cells."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def _wrapped(text: str, lead: str = "") -> str:
    indents: Any = {"initial_indent": lead, "subsequent_indent": " " * len(lead)}
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False, **indents)


def _cell(tag: str, text: str, left: bool, style: str = "") -> str:
    align = "left" if left else "right"
    return f'<{tag} style="{_CELL}text-align:{align};{style}">{escape(text)}</{tag}>'


def _table(rows: Sequence[str]) -> str:
    return f'<table style="{_TABLE}">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'


@dataclass(frozen=True)
class Note:
    words: str

    def text(self) -> str:
        return _wrapped(shown(self.words))

    def html(self) -> str:
        return f'<p style="margin:0 0 0.8em;max-width:48em">{escape(shown(self.words))}</p>'


@dataclass(frozen=True)
class Facts:
    values: Mapping[str, str]

    def text(self) -> str:
        width = max(map(len, self.values)) + 2
        return "\n".join(_wrapped(shown(v), key.ljust(width)) for key, v in self.values.items())

    def html(self) -> str:
        pairs = self.values.items()
        return _table([_cell("th", key, True) + _cell("td", shown(v), True) for key, v in pairs])


@dataclass(frozen=True)
class SummaryTable:
    """Rows with the same keys. Text is aligned left and numbers right."""

    caption: str
    rows: Sequence[Mapping[str, Any]]

    def _cells(self) -> list[list[tuple[str, bool]]]:
        keys = list(self.rows[0])
        left = [any(isinstance(row[key], str) for row in self.rows) for key in keys]
        lines = [keys, *([row[key] for key in keys] for row in self.rows)]
        return [list(zip(map(shown, line), left, strict=True)) for line in lines]

    def text(self) -> str:
        cells = self._cells()
        widths = [max(_width(text) for text, _ in column) for column in zip(*cells, strict=True)]
        lines = [self.caption]
        for row in cells:
            line = ""
            for (text, left), width in zip(row, widths, strict=True):
                gap = " " * (width - _width(text))
                line += "  " + (text + gap if left else gap + text)
            lines.append(line.rstrip())
        return "\n".join(lines)

    def html(self) -> str:
        head, *body = self._cells()
        rows = ["".join(_cell("th", *cell, _RULE) for cell in head)]
        rows += ["".join(_cell("td", *cell) for cell in row) for row in body]
        return f'<div style="font-weight:600">{escape(self.caption)}</div>{_table(rows)}'


Part = Note | Facts | SummaryTable


@dataclass(frozen=True, repr=False)
class Summary:
    """A report on a result. It prints as text, and shows as HTML in a notebook.

    Examples
    --------
    >>> import glmpy
    >>> str(glmpy.glmnet([1, 2, 3], [2, 4, 5]).summary()).splitlines()[0]
    'Elastic-net path'
    """

    title: str
    parts: Sequence[Part]

    def __str__(self) -> str:
        return "\n\n".join([self.title, *(part.text() for part in self.parts)])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # The classes keep a notebook from typesetting names that hold dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="font-variant-numeric:tabular-nums">'
            f'<div style="font-weight:600;font-size:1.15em">{escape(self.title)}</div>'
            f"{''.join(part.html() for part in self.parts)}</div>"
        )
