"""Compares the count in a LAS header with the points that follow it.

laspy believes the header: it would return a part of the cloud, or set memory aside for any claim.
"""

import bisect
import io
import struct
from typing import BinaryIO

import laspy
import lazrs

from tf_flexops.io._table import bytes_left, too_few

# More than the chunk table of a LAZ file without points takes.
_EMPTY_LAZ_BYTES = 512
# LASzip's compressor for point formats 6 to 10. Its chunks state their own counts.
_LAYERED = 3
_POINTER = struct.Struct("<q")  # to the chunk table, which the chunks follow


def check_count(file: BinaryIO, header: laspy.LasHeader) -> None:
    file.seek(start := header.offset_to_point_data)
    end = start + bytes_left(file)
    if header.number_of_evlrs:
        end = min(end, header.start_of_first_evlr)
    if start < (waveforms := header.start_of_waveform_data_packet_record):
        end = min(end, max(waveforms, start + header.point_count * header.point_format.size))
    if header.are_points_compressed:
        _check_compressed(file, header, end - start)
    else:
        _check_plain(file, header, max(end - start, 0))


def _too_many(count: int, found: int | str) -> ValueError:
    return ValueError(
        f"the header claims {count} points, but the file holds {found}; "
        "the header must be repaired, or the others would be lost"
    )


def _check_plain(file: BinaryIO, header: laspy.LasHeader, size: int) -> None:
    count, record = header.point_count, header.point_format.size
    if (room := size // record) < count:
        raise too_few(count, room)
    file.seek(count * record, io.SEEK_CUR)
    # Some writers pad a file with zeros.
    if any(any(file.read(record)) for _ in range(room - count)):
        raise _too_many(count, room)


def _check_compressed(file: BinaryIO, header: laspy.LasHeader, size: int) -> None:
    count = header.point_count
    if not count and size < _EMPTY_LAZ_BYTES:
        return
    if not (records := header.vlrs.get("LasZipVlr")):
        raise ValueError("the points are compressed, but the LASzip record is missing")
    settings = lazrs.LazVlr(records[0].record_data)
    try:
        table = lazrs.read_chunk_table(file, settings)
    except lazrs.LazrsError:
        if count:
            raise
        # A writer that was interrupted leaves its points behind a count of 0, and no table.
        raise _too_many(count, f"{size} bytes of them") from None
    # Some writers close a file with an empty chunk.
    chunks = [(points, length) for points, length in table if length >= settings.item_size()]
    if (room := sum(points for points, _ in chunks)) < count:
        raise too_few(count, f"at most {room}")
    if room == count:
        return
    if settings.uses_variable_size_chunks():
        raise _too_many(count, room)
    # The table gives the last chunk the full size, whatever it holds.
    most, length = chunks[-1]
    file.seek(
        header.offset_to_point_data + _POINTER.size + sum(length for _, length in chunks[:-1])
    )
    last, before = file.read(min(length, size)), room - most
    if settings.record_data()[0] == _LAYERED:
        stated = last[settings.item_size() :][:4]
        if (found := before + int.from_bytes(stated, "little")) != count:
            raise (too_few if found < count else _too_many)(count, found)
    # The decoder needs a chunk's last byte only for the last point, or the last few.
    elif count <= before or _holds(last[:-1], count - before, settings):
        rest = bisect.bisect(range(1, most + 1), False, key=lambda n: not _holds(last, n, settings))
        raise _too_many(count, f"about {before + rest}")


def _holds(chunk: bytes, count: int, settings: lazrs.LazVlr) -> bool:
    """Whether that many points can be decoded from the bytes of a chunk."""
    stream, end = io.BytesIO(), _POINTER.size + len(chunk)
    stream.write(_POINTER.pack(end) + chunk)
    lazrs.write_chunk_table(stream, [(count, len(chunk))], settings)
    stream.seek(0)
    decoder = lazrs.LasZipDecompressor(stream, settings.record_data())
    stream.truncate(end)  # or it would decode the table too
    try:
        decoder.decompress_many(bytearray(count * settings.item_size()))
    except lazrs.LazrsError:
        return False
    return True
