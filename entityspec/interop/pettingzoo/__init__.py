"""PettingZoo: entity envs as parallel envs, and recordings of any parallel or turn-based env."""

from entityspec.interop.pettingzoo.aec_recorder import AECRecorder
from entityspec.interop.pettingzoo.parallel_env import ParallelEntityEnv
from entityspec.interop.pettingzoo.recorder import ParallelRecorder

__all__ = ["AECRecorder", "ParallelEntityEnv", "ParallelRecorder"]
