"""What the top of a text table says: its separator, its columns and where its rows start."""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tf_flexops.io import _columns
from tf_flexops.io import _text_lines as text
from tf_flexops.io._columns import HOW_TO_NAME

MOST_TITLE_LINES = 1_000
MOST_TITLE_CHARACTERS = 1_000_000


class Line(NamedTuple):
    number: int
    text: str


@dataclass(frozen=True)
class Layout:
    separator: str | None
    # One for each cell of a row. Those from `named` on only follow a separator at the row's end.
    names: list[str]
    named: int
    header: str | None
    # The numbers of the first line that is a count or a row, and of the first that is a row.
    start: int
    first_row: int
    has_title: bool

    @property
    def is_unnamed(self) -> bool:
        return self.names == _columns.numbered(len(self.names))


def find_layout(lines: Iterator[Line], columns: Sequence[str] | None) -> Layout:
    top = _top(lines)
    header, row = _header_and_row(top)
    above = [line for line in top if row is None or line.number < row.number]
    counts = [line for line in above if text.is_count(line.text)]
    titles = [line for line in above if line is not header and line not in counts]
    if row is None:
        return _without_rows(top, header, counts, columns)

    separator = _separator(row.text)
    values = text.cells(row.text, separator)
    width, filled = len(values), len(text.header_names(row.text, separator))
    _columns.require_few_columns(width, f"line {row.number}")
    if width < 3:
        raise ValueError(
            f"line {row.number} has {width} of the 3 values that a point needs: {row.text[:80]!r}"
        )
    if header is None:
        _require_only_titles(titles, separator, filled, row, named=columns is not None)
    if columns is not None:
        names = list(columns)
        if not filled <= len(names) <= width:
            raise _columns.count_mismatch(names, filled, f"line {row.number}")
        if header is not None:
            _warn_of_moved_axes(_split_header(header, separator), names)
    elif header is not None:
        names = _names(header, separator, range(filled, width + 1), row)
    else:
        names = _columns.numbered(max(filled, 3))
    named = len(names)
    names = [name or f"column_{i}" for i, name in enumerate(names + [""] * (width - named), 1)]
    start = min(line.number for line in [row, *counts])
    return Layout(
        separator, names, named, header.text if header else None, start, row.number, bool(titles)
    )


def _top(lines: Iterator[Line]) -> list[Line]:
    """The lines that are not blank, up to the first that is surely a row, or up to the limits."""
    top: list[Line] = []
    size = 0
    for line in itertools.islice(lines, MOST_TITLE_LINES + 1):
        if line.text.strip(text.FILLER):
            top.append(line)
            if _is_row(line) and text.starts_with_number(line.text):
                return top
        if (size := size + len(line.text)) > MOST_TITLE_CHARACTERS:
            break
    # The rows may start with a word, such as a point's name.
    if next(lines, None) is not None and _header_and_row(top)[1] is None:
        raise ValueError(
            f"no row of numbers comes within the limit of {MOST_TITLE_LINES:,} lines or "
            f"{MOST_TITLE_CHARACTERS:,} characters"
        )
    return top


def _is_row(line: Line) -> bool:
    return text.is_row(line.text) and not (text.is_count(line.text) or text.is_header(line.text))


def _header_and_row(top: list[Line]) -> tuple[Line | None, Line | None]:
    """The line that names the coordinates, and the first that has to be a row."""
    headers = [line for line in top if text.is_header(line.text)]
    if not headers:
        return None, next(filter(_is_row, top), None)
    candidates = [line for line in headers if not text.is_comment(line.text)] or headers
    body = [n for n in top if not (text.is_comment(n.text) or text.is_count(n.text))]
    # A title may mention x, y and z too, and joined files repeat their header further down.
    for header in candidates:
        row = next((line for line in body if line.number > header.number), None)
        if row is not None and _is_row(row):
            return [line for line in candidates if line.number < row.number][-1], row
    # The line below the header is a row whatever it holds, and a repetition is no new header.
    header = next(line for line in candidates if line.text == candidates[-1].text)
    return header, next((line for line in body if line.number > header.number), None)


def _without_rows(
    top: list[Line], header: Line | None, counts: list[Line], columns: Sequence[str] | None
) -> Layout:
    if header is None and not counts:
        raise ValueError("the file has no row of numbers")
    names = _columns.numbered(3)
    if columns is not None:
        names = list(columns)
    elif header is not None:
        names = _split_header(header, text.SEPARATORS[0])
        _columns.require_few_columns(len(names), f"line {header.number}")
        names = [name or f"column_{i}" for i, name in enumerate(names, 1)]
    end = top[-1].number + 1
    start = counts[0].number if counts else end
    return Layout(None, names, len(names), header.text if header else None, start, end, False)


def _separator(row: str) -> str | None:
    """The separator that gives the most numbers, or in a row of words the most cells."""

    def merit(separator: str | None) -> tuple[bool, int, int]:
        cells = text.cells(row, separator)
        # Tabs only align the columns if they all come in runs, or if spaces part numbers too.
        if separator == "\t" and (
            not re.search(r"\S *\t *\S", row) or any(map(_is_several, cells))
        ):
            return False, 0, 0
        numbers = sum(map(text.is_number, cells))
        # Between commas, "125 403" is likelier the end of one number and the start of the next.
        numbers += sum(
            text.is_grouped(cell) and not text.is_number(cell)
            for cell in cells
            if separator != "," or " " not in cell
        )
        # Where another separator gives a point, spaces are within its cells, as in "1 234".
        return separator is not None and numbers >= 3, numbers, 0 if numbers else len(cells)

    return max(text.SEPARATORS, key=merit)


def _is_several(cell: str) -> bool:
    words = cell.split()
    return len(words) > 1 and all(map(text.is_number, words)) and not text.is_grouped(cell)


def _split_header(header: Line, separator: str | None) -> list[str]:
    """The header's names. One that was added by hand may not use the separator of the rows."""
    splits = [text.header_names(header.text, s) for s in (separator, *text.SEPARATORS)]
    return next(names for names in splits if all(_columns.axis_candidates(names)))


def _warn_of_moved_axes(stated: Sequence[str], given: Sequence[str]) -> None:
    pairs = zip(*map(_columns.axis_candidates, (stated, given)), strict=True)
    if any(new and set(new).isdisjoint(old) for old, new in pairs):
        warnings.warn(
            f"the columns {_columns.shown(given)} put x, y or z elsewhere than the header "
            f"{_columns.shown(stated)} does",
            stacklevel=2,
        )


def _names(header: Line, separator: str | None, widths: range, row: Line) -> list[str]:
    if len(names := _split_header(header, separator)) not in widths:
        raise ValueError(
            f"line {header.number} names {len(names)} columns ({_columns.shown(names)}), "
            f"but line {row.number} has {widths[0]} values; correct it, or {HOW_TO_NAME}"
        )
    return names


def _require_only_titles(
    titles: list[Line], separator: str | None, width: int, row: Line, named: bool
) -> None:
    """Raises if a line above a table with no header may be a bad row, or name other columns."""
    for line in titles:
        names = text.header_names(line.text, separator)
        fits = len(names) == width and not text.is_comment(line.text)
        has_no_word = not (text.is_comment(line.text) or re.search(r"[^\W\d]{2}", line.text))
        if (fits or has_no_word) and any(map(text.is_number, names)):
            raise ValueError(
                f"line {line.number} may be a title or a bad row: {line.text[:80]!r}; "
                "correct it, or start it with #"
            )
        if not named and (fits or (line is titles[-1] and text.is_header(line.text, axes=2))):
            raise ValueError(
                f"line {line.number} may name the columns of line {row.number}, but it lacks x, y "
                f"or z: {line.text[:80]!r}; {HOW_TO_NAME}"
            )
