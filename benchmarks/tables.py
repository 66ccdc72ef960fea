"""The Markdown tables that the benchmarks print, whose rows are measured only when chosen."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

Row = Callable[[], list[str]]  # measures, and returns the cells that follow the row's name


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Mapping[str, Row]

    def matching(self, patterns: Sequence[str]) -> "Table":
        names = [name for name in self.rows if any(re.search(p, name, re.I) for p in patterns)]
        return Table(self.columns, {name: self.rows[name] for name in names})

    def lines(self) -> Iterator[str]:
        yield _line(self.columns)
        is_text = (column in ("Work", "Measure", "Fastest alternative") for column in self.columns)
        yield "|" + "".join("---|" if text else "--:|" for text in is_text)
        for name, row in self.rows.items():
            try:
                cells = row()
            except FileNotFoundError as error:
                cells = [f"skipped: no {error.filename}"]
            yield _line([name, *cells])


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.1f}"
