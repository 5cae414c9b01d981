"""Which side of a split an episode is on. Users' splits depend on all of this, so it must not change."""

import hashlib
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from entityspec.recording.reading.catalog import Positions
from entityspec.spec.arrays import Array


def sides_of(keys: Array, fractions: Sequence[float], seed: int) -> Positions:
    """For each of a catalog's `split_keys`, the position of its share in `fractions`."""
    salt = hashlib.blake2b(f"{operator.index(seed):x}".encode(), digest_size=8).digest()
    mixed = _mix(_mix(keys[:, 0] ^ np.frombuffer(salt, "<u8")) ^ keys[:, 1])
    sides: Positions = np.cumsum(fractions[:-1]).searchsorted((mixed >> 11) / 2**53, "right")
    return sides


def _mix(bits: Any) -> Any:
    """The last stage of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)
