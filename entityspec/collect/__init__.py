"""Playing and recording many episodes: here, in workers, or with `entityspec.collect.ray` on a cluster."""

from entityspec.collect.local import collect

__all__ = ["collect"]
