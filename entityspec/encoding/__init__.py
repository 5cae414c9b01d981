"""Encoders: raw entities to checked arrays, and between the ragged, padded and flat forms."""

from entityspec.encoding.ragged import Ragged

__all__ = ["Ragged"]
