"""Many tuples of Python numbers as one matrix, with no Python loop over the rows.

`marshal` writes a list in one C pass: a type byte and a fixed number of bytes for each exact tuple, list,
float, small int and bool. So rows of the same types become records of one size, which NumPy reads as
strided columns. Every type byte is verified, so anything unforeseen is declined and never misread.
"""

import marshal
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import define

from entityspec.encoding.row_reader import RowReader
from entityspec.encoding.tables import Matrix
from entityspec.spec.arrays import NARROW

_VERSION = 2  # the last that writes a repeated object in full
_HEADER = 5  # of a tuple or a list: its type byte and its length
_NUMBERS = {float: (b"g", "<f8", 8), int: (b"i", "<i4", 4), bool: (b"", "S1", 1)}  # a bool is its own type byte


@define
class _Span:
    """Neighbouring values of one type, which are evenly spaced."""

    offset: int
    stride: int
    dtype: str
    length: int = 1


class _Record:
    """The bytes of a row like a given one: those that never vary, and where the values are."""

    def __init__(self, row: Any, shapes: Sequence[tuple[int, ...]]) -> None:
        self.template = bytearray()  # zero where a value goes
        self.is_fixed = bytearray()
        self.spans: list[_Span] = []
        self._add_sequence(row, shapes)
        self.size = len(self.template)

    def _add_sequence(self, sequence: Any, shapes: Sequence[tuple[int, ...]]) -> None:
        if type(sequence) not in (tuple, list) or len(sequence) != len(shapes):
            raise ValueError
        self._add((b"(" if type(sequence) is tuple else b"[") + len(shapes).to_bytes(4, "little"), 0)
        for item, shape in zip(sequence, shapes, strict=True):
            if shape:
                self._add_sequence(item, [shape[1:]] * shape[0])
                continue
            tag, dtype, size = _NUMBERS[type(item)]
            offset, last = len(self.template) + len(tag), self.spans[-1] if self.spans else None
            if last and last.dtype == dtype and last.offset + last.length * last.stride == offset:
                last.length += 1
            else:
                self.spans.append(_Span(offset, len(tag) + size, dtype))
            self._add(tag, size)

    def _add(self, fixed: bytes, free: int) -> None:
        self.template += fixed + bytes(free)
        self.is_fixed += b"\1" * len(fixed) + bytes(free)

    def matches(self, data: bytes, count: int) -> bool:
        if len(data) != _HEADER + count * self.size:
            return False
        differs = np.frombuffer(data, np.uint8, -1, _HEADER) != np.frombuffer(self.template * count, np.uint8)
        differs &= np.frombuffer(self.is_fixed * count, bool)
        return not np.count_nonzero(differs)


class BulkReader:
    def __init__(self, rows: RowReader) -> None:
        self.starts = rows.starts
        self.shapes = [slot.shape for slot in rows.slots]
        self.record: _Record | None = None  # the last one, since the next rows are mostly alike

    def matrix(self, rows: Any) -> Matrix | None:
        """The rows as float64, which holds each of these values exactly, or None if they are not all alike."""
        count, record = len(rows), self.record
        try:
            if record is None or not record.matches(marshal.dumps(rows[:1], _VERSION), 1):
                record = self.record = _Record(rows[0], self.shapes)
            data = marshal.dumps(rows, _VERSION)
        except (ValueError, KeyError):
            return None
        if not record.matches(data, count):
            return None
        width = self.starts[-1]
        matrix, column = np.empty((count, width), order="F" if width <= NARROW else "C"), 0
        for span in record.spans:
            values = np.ndarray(
                (count, span.length), span.dtype, data, _HEADER + span.offset, (record.size, span.stride)
            )
            if span.dtype == "S1":
                if values.tobytes().translate(None, b"TF"):
                    return None
                values = values.view(np.uint8) == ord("T")
            matrix[:, column : column + span.length] = values
            column += span.length
        return Matrix(matrix, self.starts)
