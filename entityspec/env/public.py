"""The public names of `entityspec.env`."""

from entityspec.env.actions import Actions
from entityspec.env.batch.actions import BatchAction
from entityspec.env.batch.batch_env import BatchEnv, BatchStep
from entityspec.env.conversion import Conversion
from entityspec.env.decisions import Decisions
from entityspec.env.entity_env import EntityEnv
from entityspec.env.multi_player import MultiPlayerEnv
from entityspec.env.one_player import OnePlayer
from entityspec.env.record import BatchRecord, StepRecord
from entityspec.env.registration import register
from entityspec.env.sampling import sample_actions
from entityspec.env.spaces import action_space, flat_observation_space, observation_space
from entityspec.env.time_step import StepType, TimeStep, restart, termination, transition, truncation
from entityspec.env.vector.vector_env import EntityVectorEnv
from entityspec.env.wrappers import EncodeEntities, FilterEntities, FlattenEntities, PadEntities

__all__ = [
    "Actions",
    "BatchAction",
    "BatchEnv",
    "BatchRecord",
    "BatchStep",
    "Conversion",
    "Decisions",
    "EncodeEntities",
    "EntityEnv",
    "EntityVectorEnv",
    "FilterEntities",
    "FlattenEntities",
    "MultiPlayerEnv",
    "OnePlayer",
    "PadEntities",
    "StepRecord",
    "StepType",
    "TimeStep",
    "action_space",
    "flat_observation_space",
    "observation_space",
    "register",
    "restart",
    "sample_actions",
    "termination",
    "transition",
    "truncation",
]
