"""The variable-length records of a LAS file (VLRs and EVLRs), carried over byte for byte.

laspy rebuilds the records that it knows: it drops punctuation from class names, resets the limits
of extra bytes, and cuts the last letter off a name that fills its field.
"""

import io
import struct
from typing import BinaryIO, NamedTuple

import laspy
from laspy.vlrs.vlrlist import VLRList

from tf_flexops.io._table import bytes_left

EXTRA_BYTES = (b"LASF_Spec", 4)
_WAVEFORMS = (b"LASF_Spec", 65535)
# These describe how the old file's points lay on disk.
_LAYOUT_USERS = (b"laszip encoded", b"copc")

# A record starts with two reserved bytes, its user, number, length and description.
_VLR = struct.Struct("<2s16sHH32s")
_EVLR = struct.Struct("<2s16sHQ32s")
# Places in the file's header.
_HEADER_SIZE_AT = 94
_WAVEFORM_POINTER_AT = 227


class Record(NamedTuple):
    reserved: bytes
    user: bytes
    number: int
    description: bytes
    data: bytes

    @property
    def key(self) -> tuple[bytes, int]:
        return self.user.partition(b"\0")[0], self.number


def read_vlrs(file: BinaryIO) -> list[Record]:
    start, count = _vlr_table(file)
    return _read(file, _VLR, start, count)


def read_evlrs(file: BinaryIO, header: laspy.LasHeader) -> list[Record]:
    if header.version.minor >= 4:
        return _read(file, _EVLR, header.start_of_first_evlr, header.number_of_evlrs)
    # LAS 1.3 has at most one, for waveforms. Programs that drop it may leave the pointer.
    if start := header.start_of_waveform_data_packet_record:
        file.seek(start)
        if file.read(_EVLR.size)[2:].startswith(_WAVEFORMS[0]):
            return _read(file, _EVLR, start, 1)
    return []


def _vlr_table(file: BinaryIO) -> tuple[int, int]:
    file.seek(_HEADER_SIZE_AT)
    start, _, count = struct.unpack("<HII", _take(file, 10))
    return start, count


def _take(file: BinaryIO, size: int) -> bytes:
    if size > bytes_left(file):
        raise ValueError("the file is truncated: it ends before its header or records do")
    return file.read(size)


def _read(file: BinaryIO, head: struct.Struct, start: int, count: int) -> list[Record]:
    file.seek(start)
    records = []
    for _ in range(count):
        reserved, user, number, length, description = head.unpack(_take(file, head.size))
        records.append(Record(reserved, user, number, description, _take(file, length)))
    return [record for record in records if record.key[0] not in _LAYOUT_USERS]


def placeholders(records: list[Record]) -> VLRList:
    """Records of the same sizes, for laspy to lay the file out with."""
    return VLRList(laspy.VLR("", 0, "", record.data) for record in records)


def fill_in(
    file: BinaryIO, header: laspy.LasHeader, vlrs: list[Record], evlrs: list[Record]
) -> None:
    """Writes the records over their placeholders, once laspy has finished the file."""
    file.seek(_vlr_table(file)[0])
    for record in vlrs:
        _write(file, _VLR, record)
    if header.version.minor >= 4:
        file.seek(header.start_of_first_evlr)
    else:
        file.seek(0, io.SEEK_END)
    waveforms = 0
    for record in evlrs:
        if record.key == _WAVEFORMS:
            waveforms = file.tell()
        _write(file, _EVLR, record)
    if header.version.minor >= 3:
        file.seek(_WAVEFORM_POINTER_AT)
        file.write(struct.pack("<Q", waveforms))


def _write(file: BinaryIO, head: struct.Struct, record: Record) -> None:
    reserved, user, number, description, data = record
    file.write(head.pack(reserved, user, number, len(data), description))
    file.write(data)
