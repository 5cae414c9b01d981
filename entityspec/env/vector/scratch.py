"""Buffers that several envs return, such as a module's scratch array, which the next env's move overwrites."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from entityspec.encoding.arrays import is_tensor
from entityspec.encoding.inputs import Rows
from entityspec.encoding.tables import Codes
from entityspec.env.vector.infos import copy_of


class Scratch:
    """`keys` are those of the raw observations under which two envs gave the same buffer at a reset."""

    def __init__(self) -> None:
        self.keys: set[Any] = set()
        self._latest: dict[int, dict[int, Any]] = {}  # each env's buffers by id, held so that ids are not reused

    def look_at(self, env: int, raw: Any) -> None:
        if not isinstance(raw, Mapping):
            return
        other = next((buffers for number, buffers in self._latest.items() if number != env), {})
        buffers = {}
        for key, rows in raw.items():
            for buffer in (raw, *_buffers(rows)):
                buffers[id(buffer)] = buffer
                if id(buffer) in other:
                    self.keys.add(key)
        self._latest = {env: buffers}

    def copy(self, raw: Any, everything: bool) -> Any:
        if not isinstance(raw, Mapping):
            return raw
        return {key: _copy_rows(rows) if everything or key in self.keys else rows for key, rows in raw.items()}


def _buffers(rows: Any) -> Iterator[Any]:
    if isinstance(rows, Rows | Codes):
        yield from _buffers(rows.rows if isinstance(rows, Rows) else rows.positions)
    elif isinstance(rows, np.ndarray):
        yield rows if rows.base is None else rows.base
    elif is_tensor(rows):
        yield rows if rows._base is None else rows._base
    elif isinstance(rows, list | dict):
        yield rows
        for column in rows.values() if isinstance(rows, dict) else ():
            yield from _buffers(column)


def _copy_rows(rows: Any) -> Any:
    if type(rows) is Rows:
        return Rows(_copy_rows(rows.rows), rows.ids)
    if type(rows) is Codes:
        return Codes(copy_of(rows.positions))
    return {name: _copy_rows(column) for name, column in rows.items()} if type(rows) is dict else copy_of(rows)
