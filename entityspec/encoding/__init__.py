"""Encoders: raw entities to checked arrays, and between the ragged, padded and flat forms."""

from entityspec.encoding.encoder import Encoder
from entityspec.encoding.inputs import Rows
from entityspec.encoding.ragged import Ragged
from entityspec.encoding.tables import Codes

__all__ = ["Codes", "Encoder", "Ragged", "Rows"]
