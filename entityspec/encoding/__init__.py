"""Encoders: raw entities to checked arrays, and between the ragged, padded and flat forms."""

from entityspec.encoding.encoder import Encoder
from entityspec.encoding.inputs import Codes, Rows
from entityspec.encoding.ragged import Ragged

__all__ = ["Codes", "Encoder", "Ragged", "Rows"]
