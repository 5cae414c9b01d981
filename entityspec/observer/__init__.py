"""From a game's own state to a raw observation, by declaration."""

from entityspec.observer.observer import Observer
from entityspec.observer.sources import From

__all__ = ["From", "Observer"]
