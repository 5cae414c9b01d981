"""Hypothesis strategies for any spec, and checkers for specs and envs. These need the `testing` extra."""

from entityspec.errors import needs_extra

with needs_extra("testing"):
    import hypothesis as _hypothesis  # noqa: F401

from entityspec.testing.env_checker import check_env, replay
from entityspec.testing.failures import CheckFailure
from entityspec.testing.spec_checker import check_spec
from entityspec.testing.strategies.actions import actions
from entityspec.testing.strategies.episodes import GeneratedEpisode, episodes, infos
from entityspec.testing.strategies.invalid import InvalidObservation, invalid_observations
from entityspec.testing.strategies.observations import batches, entities, observations, raw_observations
from entityspec.testing.strategies.specs import specs
from entityspec.testing.strategies.values import values

__all__ = [
    "CheckFailure",
    "GeneratedEpisode",
    "InvalidObservation",
    "actions",
    "batches",
    "check_env",
    "check_spec",
    "entities",
    "episodes",
    "infos",
    "invalid_observations",
    "observations",
    "raw_observations",
    "replay",
    "specs",
    "values",
]
