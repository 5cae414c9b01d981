"""Encoders: raw entities to checked arrays, and between the ragged, padded and flat forms."""

from entityspec.encoding.encoder import Batch, Encoder, Observation, RawObservation
from entityspec.encoding.inputs import Rows
from entityspec.encoding.ragged import Ragged

__all__ = ["Batch", "Encoder", "Observation", "Ragged", "RawObservation", "Rows"]
