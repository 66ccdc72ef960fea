"""The lines of a text table: reading them within limits, and telling their kinds apart."""

import contextlib
import csv
import gzip
import io
import re
import zlib
from collections.abc import Generator, Iterator
from typing import BinaryIO

from tf_flexops.io._columns import axis_candidates
from tf_flexops.io._values import standard_spelling

LONGEST_LINE = 100_000
# None stands for any run of spaces and tabs. Of two that suit a row equally, the first is taken.
SEPARATORS = (";", "\t", ",", "|", None)
# What a spreadsheet leaves in an empty row.
FILLER = ' \t,;|"\x1a\xa0\ufeff'

_BLOCK_CHARACTERS = 1 << 20
# A spreadsheet's "#N/A", "#VALUE!" or "#####" starts a row, and so may a point's "#12".
_COMMENT = re.compile(r'[\s"]*(//|#(?!\d+"?[\s,;|]|N/A|NV\b|[A-Z/0]+[!?]|#+"?[,;\t]"?[-\d#]))')
_WORD = re.compile(r'[^\s,;|"]+')
_SPELLINGS = dict.fromkeys(("", "na", "n/a", "null"), "nan") | {"true": "1", "false": "0"}
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@]")


@contextlib.contextmanager
def _unpacked(file: BinaryIO, compressed: bool) -> Iterator[BinaryIO | gzip.GzipFile]:
    try:
        yield gzip.GzipFile(fileobj=file) if compressed else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"the gzip data is truncated or damaged ({error})") from error


def line_blocks(file: BinaryIO, compressed: bool) -> Generator[tuple[int, list[str]], None, None]:
    """Blocks of whole lines, each with the number of its first."""
    number = 1
    with _unpacked(file, compressed) as stream, io.TextIOWrapper(stream, "utf-8-sig") as reader:
        try:
            while text := reader.read(_BLOCK_CHARACTERS) + reader.readline(LONGEST_LINE + 1):
                if "\0" in text:
                    line = number + text.count("\n", 0, text.index("\0"))
                    raise ValueError(f"line {line} has a zero byte: it is damaged or not UTF-8")
                lines = text.removesuffix("\n").split("\n")
                if len(longest := max(lines, key=len)) > LONGEST_LINE:
                    raise ValueError(
                        f"line {number + lines.index(longest)} is longer than the limit of "
                        f"{LONGEST_LINE:,} characters"
                    )
                yield number, lines
                number += len(lines)
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise ValueError(f"the text is not UTF-8, near {near!r}; save it as UTF-8") from error


def is_table(file: BinaryIO, compressed: bool) -> bool:
    """Whether the start of a file has the look of a table, even a damaged one, and not of prose."""
    with _unpacked(file, compressed) as stream:
        start = stream.read(1 << 17)
    # Digits are legible in any encoding, and `read` reports a wrong one.
    lines = start.decode("ascii", "ignore").replace("\0", "").splitlines()
    if len(start) == 1 << 17:
        lines = lines[:-1]
    lines = [line for line in lines if line.strip(FILLER)]
    if not lines or is_row(lines[-1]) or is_count(lines[0]):
        return True
    if 2 * sum(map(is_row, lines)) >= len(lines):
        return True
    # A sentence may mention x, y and z, but seldom opens a file with them.
    first = header_names(lines[0], None) + header_names(lines[0], ",")
    return is_header(lines[0]) and (any(axis_candidates(first[:1])) or " " not in lines[0])


def cells(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    if separator is None:
        line, separator = line.replace("\t", " ").strip(), " "
    (row,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in row]


def number(cell: str) -> float:
    """The value of a cell in any of the usual spellings. An empty one is NaN."""
    # Python alone takes "1_000" for a number.
    if "_" in cell or cell.endswith(","):
        raise ValueError(cell)
    try:
        return float(cell)
    except ValueError:
        cell = cell.strip(' \t"').replace(",", ".").replace("−", "-")
        return float(_SPELLINGS.get(cell.lower()) or standard_spelling(cell))


def is_number(cell: str) -> bool:
    try:
        number(cell)
    except ValueError:
        return False
    return bool(cell)


def is_grouped(cell: str) -> bool:
    """Whether a cell is a number with thousands separators."""
    return re.fullmatch(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell) is not None


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def is_count(line: str) -> bool:
    """Whether a line is one whole number, with which PTS says how many points follow."""
    digits = line.lstrip(' \t"').rstrip(FILLER)
    return digits.isdecimal() and len(digits) < 20


def starts_with_number(line: str) -> bool:
    word = _WORD.search(line)
    return word is not None and is_number(word[0])


def is_row(line: str) -> bool:
    """Whether a line is mostly numbers, so that it is a point's row, sound or not."""
    words = _WORD.findall(line)[:20]
    if is_comment(line) or any(word.endswith((":", "=")) for word in words):
        return False
    numbers = list(map(is_number, words))
    if sum(numbers[:3]) == 3:
        return True
    return 2 * sum(numbers) >= len(words) and (sum(numbers) > 1 or starts_with_number(line))


def header_names(line: str, separator: str | None) -> list[str]:
    """The cells of a line, without the mark of a comment or the empty cells at the end."""
    names = cells(re.sub(r'^ *("?)(//|#+|%) *', r"\1", line), separator)
    while names and not names[-1]:
        names.pop()
    return [name[1:] if name[:1] == "'" and FORMULA.match(name) else name for name in names]


def is_header(line: str, axes: int = 3) -> bool:
    """Whether a line names that many of the coordinates."""
    return any(
        sum(map(bool, axis_candidates(header_names(line, separator)))) >= axes
        for separator in SEPARATORS
        if separator is None or separator in line
    )
