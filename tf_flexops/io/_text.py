"""Reading text tables, whose numbers NumPy parses a block of lines at a time."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from tf_flexops.io import _columns
from tf_flexops.io import _text_lines as text
from tf_flexops.io._text_layout import Layout, Line, find_layout
from tf_flexops.io._text_marks import DecimalMarks
from tf_flexops.io._values import first_misfit
from tf_flexops.io.cloud import PointCloud, Source

# How far the other lines may outweigh the rows. A spreadsheet may end with a million empty rows.
MOST_SKIPPED_CHARACTERS = 10_000_000
MOST_COMMENTS = 100_000

# A quick test that passes every line that is blank, a count, a comment or a header.
_UNUSUAL = re.compile(rf"[{text.FILLER}]*(?:$|\d+[{text.FILLER}]*$|[^-+.\d{text.FILLER}])")
_COLOURS = ("red", "green", "blue")


def read(file: BinaryIO, columns: Sequence[str] | None, compressed: bool = False) -> PointCloud:
    with contextlib.closing(text.line_blocks(file, compressed)) as blocks:
        seen: list[tuple[int, list[str]]] = []

        def lines() -> Iterator[Line]:
            for first, block in blocks:
                seen.append((first, block))
                yield from itertools.starmap(Line, enumerate(block, first))

        table = _Table(find_layout(lines(), columns))
        for first, block in itertools.chain(seen, blocks):
            skipped = max(table.layout.start - first, 0)
            table.add(first + skipped, block[skipped:])
    return table.cloud()


class _Table:
    """The rows that have been read so far."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.axes = _columns.axis_columns(layout.names)
        self.marks = DecimalMarks(layout)
        self.parts: dict[int, list[np.ndarray]] = {i: [] for i in range(layout.named)}
        self.has_comments = layout.has_title
        # The first word of each column that has one, and the columns that have a number.
        self.words: dict[int, Line] = {}
        self.numeric = np.zeros(len(layout.names), bool)
        self.rows = 0
        self.skipped = 0
        self.comments = 0
        # The last line that gave a count, and the number of rows that came before it.
        self.count: tuple[Line, int] | None = None

    def add(self, first: int, block: list[str]) -> None:
        numbers, lines = self._rows_among(first, block)
        size = len(lines) + sum(map(len, lines))
        self.skipped += len(block) + sum(map(len, block)) - 2 * size
        if self.skipped > MOST_SKIPPED_CHARACTERS:
            raise ValueError(
                f"by line {first}, blank lines and comments pass the limit of "
                f"{MOST_SKIPPED_CHARACTERS:,} characters more than the rows have"
            )
        if not lines:
            return
        if self.words or (values := self._parse(lines)) is None:
            lines = list(map(self._tidied, numbers, lines))
            if (values := self._parse(lines)) is None:
                raise ValueError(f"lines {numbers[0]} to {numbers[-1]} are not rows of numbers")
        self.numeric |= ~np.isnan(values).all(axis=0)
        for i, word in self.words.items():
            if self.numeric[i]:
                raise self._not_a_number(word, i)
        self.marks.check(numbers, lines)
        self._require_no_stray_cells(numbers, lines, values)
        for i in range(self.layout.named):
            column = values[:, i]
            self.parts[i].append(column.copy() if i in self.axes else self._typed(column, lines, i))
        self.rows += len(lines)

    def cloud(self) -> PointCloud:
        self._check_count(self.rows)
        self.marks.finish()
        kept = [i for i in range(self.layout.named) if i not in self.words]
        names = [self.layout.names[i] for i in kept]
        columns = [_joined(self.layout.names[i], self.parts.pop(i)) for i in kept]
        omitted = tuple(f"the column {self.layout.names[i]!r}" for i in sorted(self.words))
        for column in omitted:
            warnings.warn(f"{column} is left out, because it holds no numbers", stacklevel=4)
        omitted += ("the title and comments",) * self.has_comments
        return _columns.assemble(names, columns, Source(extras=omitted, omitted=omitted))

    def _rows_among(self, first: int, block: list[str]) -> tuple[Sequence[int], list[str]]:
        numbers = range(first, first + len(block))
        if not any(map(_UNUSUAL.match, filter(None, block))):
            return list(itertools.compress(numbers, block)), list(filter(None, block))
        kept: list[int] = []
        for number, line in zip(numbers, block, strict=True):
            if not _UNUSUAL.match(line) or self._is_row(number, line, self.rows + len(kept)):
                kept.append(number)
        return kept, [block[number - first] for number in kept]

    def _is_row(self, number: int, line: str, rows: int) -> bool:
        if not line.strip(text.FILLER):
            return False
        if not self._is_note(number, line, rows):
            return True
        self.comments += 1
        if self.comments > MOST_COMMENTS + rows:
            raise ValueError(
                f"by line {number}, comments pass the limit of {MOST_COMMENTS:,} lines more than "
                "there are rows"
            )
        return False

    def _is_note(self, number: int, line: str, rows: int) -> bool:
        """Whether a line is a title, a header, a comment or a count, which is then checked."""
        # Files that were joined repeat their header.
        if line.lstrip("\ufeff") == self.layout.header:
            return True
        if number < self.layout.first_row and not text.is_count(line):
            return True
        if text.is_comment(line):
            if text.is_header(line):
                raise ValueError(f"line {number} names the columns anew: {line[:80]!r}")
            self.has_comments = True
            return True
        if text.is_count(line) and (self.count is not None or not rows):
            self._check_count(rows)
            self.count = Line(number, line), rows
            return True
        return False

    def _check_count(self, rows: int) -> None:
        if self.count is None:
            return
        line, before = self.count
        if (claimed := int(line.text.strip(text.FILLER))) != rows - before:
            raise ValueError(
                f"line {line.number} claims {claimed} points, but {rows - before} follow; "
                "the file is truncated or the count is wrong"
            )

    def _parse(self, lines: list[str]) -> np.ndarray | None:
        separator = self.layout.separator
        joined = "\n".join(lines) + "\n"
        if separator != ",":
            joined = joined.replace(",", ".")
        if separator is not None:
            joined = joined.replace(f"{separator}\n", f"{separator}nan\n")
        plain = joined.split("\n")[:-1]
        # NumPy's own conversion is several times faster than ours, but knows fewer spellings.
        for converter in (None, text.number):
            with contextlib.suppress(ValueError):
                values = np.loadtxt(
                    plain,
                    delimiter=separator,
                    comments=None,
                    quotechar='"',
                    converters=converter,
                    ndmin=2,
                    encoding=None,
                )
                if values.shape == (len(lines), len(self.layout.names)):
                    return values
        return None

    def _tidied(self, number: int, line: str) -> str:
        """The slow way: says what is wrong with a row, or gives it with NaN for its words."""
        if line.count('"') % 2:
            raise ValueError(f"line {number} has a quote that is not closed: {line[:80]!r}")
        cells = text.cells(line, self.layout.separator)
        # Separators at the end of a row may come and go.
        while len(cells) > self.layout.named and not cells[-1]:
            cells.pop()
        if len(cells) != self.layout.named:
            raise ValueError(
                f"line {number} has {len(cells)} values, but the table has {self.layout.named} "
                f"columns: {line[:80]!r}"
            )
        for i, cell in enumerate(cells):
            if cell and not text.is_number(cell):
                if i in self.axes or text.is_grouped(cell):
                    raise self._not_a_number(Line(number, cell), i)
                self.words.setdefault(i, Line(number, cell))
                cells[i] = "nan"
            elif not cell or "," in cell:
                cells[i] = f'"{cell}"'
        cells += ["nan"] * (len(self.layout.names) - len(cells))
        return (self.layout.separator or " ").join(cells)

    def _not_a_number(self, word: Line, column: int) -> ValueError:
        advice = "; save the table without thousands separators"
        return ValueError(
            f"line {word.number} has {word.text[:40]!r} in column "
            f"{self.layout.names[column][:40]!r}, which is not a number"
            + (advice if text.is_grouped(word.text) else "")
        )

    def _require_no_stray_cells(
        self, numbers: Sequence[int], lines: list[str], values: np.ndarray
    ) -> None:
        """Raises for a value beyond the last column, or an empty coordinate."""
        for i in np.flatnonzero(~np.isnan(values[:, self.layout.named :]).all(axis=1)).tolist():
            self._tidied(numbers[i], lines[i])
        for i in np.flatnonzero(np.isnan(values[:, self.axes]).any(axis=1)).tolist():
            cells = text.cells(lines[i], self.layout.separator)
            for axis in self.axes:
                if not cells[axis]:
                    raise ValueError(
                        f"line {numbers[i]} has no value for {self.layout.names[axis]!r}; "
                        "write nan for a point without a position"
                    )

    def _typed(self, column: np.ndarray, lines: list[str], index: int) -> np.ndarray:
        """Integers where every value is whole, however it was written."""
        if not (column == np.rint(column)).all():
            return column.copy()
        if np.abs(column).max() < 2**53:
            return column.astype(np.int64)
        # float64 has rounded these, so they are read again.
        with contextlib.suppress(ValueError, OverflowError):
            whole = [int(text.cells(line, self.layout.separator)[index]) for line in lines]
            return np.array(whole, np.int64 if min(whole) < 0 or max(whole) < 2**63 else np.uint64)
        return column.copy()


def _joined(name: str, parts: list[np.ndarray]) -> np.ndarray:
    if not parts:
        return np.empty(0, np.int64)
    # NumPy would join signed and unsigned integers as floats.
    if {part.dtype.kind for part in parts} == {"i", "u"} and min(map(np.min, parts)) >= 0:
        parts = [part.astype(np.uint64) for part in parts]
    values = np.concatenate(parts)
    # Viewers take a colour's range from its type.
    if name.lower() in _COLOURS and values.dtype.kind == "i":
        for dtype in (np.uint8, np.uint16):
            if first_misfit(values, dtype) is None:
                return values.astype(dtype)
    return values
