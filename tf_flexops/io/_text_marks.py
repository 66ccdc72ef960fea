"""Whether the commas in a table's numbers are surely decimal marks."""

import re
from collections.abc import Sequence

from tf_flexops.io._columns import HOW_TO_NAME
from tf_flexops.io._text_layout import Layout, Line

_COMMA = re.compile(r",")
_QUOTED_COMMA = re.compile(r'"[-+]?\d*,\d[^",]*"')
_POINT = re.compile(r"\.(?!#)")
_UNBREAKABLE_SPACE = re.compile(r"\d[\xa0\u2007\u2009\u202f]\d")
# No thousands separator comes after a lone zero or four digits, or before other than three.
_SURELY_DECIMAL = re.compile(r"(?<!\d)0,\d|\d{4},\d|,\d{1,2}(?!\d)|,\d{4}|,\d+[eE]")
# A cell such as "05" is the fraction of a number, cut off at its comma.
_FRACTION = re.compile(r"^[-+]?\d+,(\d+,[-+]?\d+,){0,2}0\d", re.MULTILINE)


class DecimalMarks:
    """Follows the marks of a table's rows. `1,234` is a fraction, unless it may be a thousand."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._comma: Line | None = None
        self._point: Line | None = None
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        self._sure = layout.separator == ";"
        self._may_be_cut = layout.separator == "," and layout.is_unnamed and layout.named >= 6

    def check(self, numbers: Sequence[int], lines: list[str]) -> None:
        text = "\n".join(lines)

        def first(pattern: re.Pattern[str]) -> Line | None:
            if (found := pattern.search(text)) is None:
                return None
            index = text.count("\n", 0, found.start())
            return Line(numbers[index], lines[index][:80])

        if not text.isascii() and (line := first(_UNBREAKABLE_SPACE)):
            raise ValueError(
                f"line {line.number} has a space within a number: {line.text!r}; "
                "save the table without thousands separators"
            )
        separated_by_commas = self._layout.separator == ","
        self._point = self._point or first(_POINT)
        self._comma = self._comma or first(_QUOTED_COMMA if separated_by_commas else _COMMA)
        if self._comma and self._point:
            raise ValueError(
                f"line {self._comma.number} has a comma in a number ({self._comma.text!r}) and "
                f"line {self._point.number} a point ({self._point.text!r}); save the table with "
                "one decimal mark and without thousands separators"
            )
        if self._comma and not self._sure:
            values = " ".join(_QUOTED_COMMA.findall(text)) if separated_by_commas else text
            self._sure = _SURELY_DECIMAL.search(values) is not None
        if self._may_be_cut and not self._point and (line := first(_FRACTION)):
            raise ValueError(
                f"line {line.number} seems to have commas both between and within its numbers: "
                f"{line.text!r}; save the table with another separator, or {HOW_TO_NAME}"
            )

    def finish(self) -> None:
        if self._comma and not self._sure:
            raise ValueError(
                f"the commas in numbers such as those of line {self._comma.number} "
                f"({self._comma.text!r}) may be decimal marks or thousands separators; "
                "save the table with decimal points, or separate it by semicolons"
            )
