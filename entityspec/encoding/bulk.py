"""Many rows of Python numbers as one matrix, with no Python loop over the rows.

`marshal` writes a list in one C pass: a type byte and a fixed number of bytes for each exact tuple, list,
float, small int and bool. So rows of the same types become records of one size, which NumPy reads as
strided columns. Every type byte is verified, so anything unforeseen is declined and never misread.
"""

import marshal
from collections.abc import Sequence
from typing import Any

import numpy as np

from entityspec.encoding.inputs import InputReader, Matrix

_VERSION = 2  # the last that writes a repeated object in full
_HEADER = 5  # of a tuple or a list: its type byte and its length
_NUMBERS: dict[type, tuple[bytes, np.dtype[Any]]] = {float: (b"g", np.dtype("<f8")), int: (b"i", np.dtype("<i4"))}
_TRUE, _FALSE = b"T", b"F"


class _Record:
    """The bytes of a row like a given one: those that never vary, and where the values are."""

    def __init__(self) -> None:
        self.size = 0
        self.fixed: dict[int, int] = {}
        self.values: list[tuple[int, np.dtype[Any] | None]] = []  # no dtype is a bool, its own type byte

    def add_sequence(self, sequence: Any, shapes: Sequence[tuple[int, ...]]) -> None:
        if type(sequence) not in (tuple, list) or len(sequence) != len(shapes):
            raise ValueError
        self._add_fixed((b"(" if type(sequence) is tuple else b"[") + len(shapes).to_bytes(4, "little"))
        for item, shape in zip(sequence, shapes, strict=True):
            if shape:
                self.add_sequence(item, [shape[1:]] * shape[0])
            elif type(item) is bool:
                self.values.append((self.size, None))
                self.size += 1
            else:
                tag, dtype = _NUMBERS[type(item)]
                self._add_fixed(tag)
                self.values.append((self.size, dtype))
                self.size += dtype.itemsize

    def _add_fixed(self, data: bytes) -> None:
        self.fixed.update(enumerate(data, self.size))
        self.size += len(data)


def as_matrix(rows: Any, reader: InputReader) -> Matrix | None:
    """The rows as float64, which holds each of these values exactly, or None if they are not all alike."""
    count, record, kind = len(rows), _Record(), type(rows[0])
    try:
        plain = kind in (tuple, list)
        record.add_sequence(rows[0] if plain else reader.row(rows[0]), [slot.feature.shape for slot in reader.slots])
        if not plain:
            if set(map(type, rows)) != {kind}:
                return None
            rows = list(map(reader.row_readers[kind], rows))
        data = marshal.dumps(rows, _VERSION)
    except Exception:  # the other paths meet it again, and know its place
        return None
    if len(data) != _HEADER + count * record.size:
        return None
    for offset, byte in record.fixed.items():
        if data[_HEADER + offset :: record.size] != bytes([byte]) * count:
            return None
    columns = np.empty((len(record.values), count))
    for column, (offset, dtype) in zip(columns, record.values, strict=True):
        if dtype is not None:
            column[:] = np.ndarray(count, dtype, data, _HEADER + offset, (record.size,))
            continue
        tags = data[_HEADER + offset :: record.size]
        if tags.translate(None, _TRUE + _FALSE):
            return None
        column[:] = np.frombuffer(tags, "S1") == _TRUE
    return Matrix(columns.T, reader.starts)
