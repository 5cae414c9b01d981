"""PettingZoo: entity envs as parallel envs, and recordings of any parallel or turn-based env."""

from entityspec.interop.pettingzoo.parallel_env import ParallelEntityEnv
from entityspec.interop.pettingzoo.recorders import AECRecorder, ParallelRecorder

__all__ = ["AECRecorder", "ParallelEntityEnv", "ParallelRecorder"]
