"""PettingZoo's parallel API: entity envs as parallel envs, and recordings of any parallel env."""

from entityspec.interop.pettingzoo.parallel_env import ParallelEntityEnv
from entityspec.interop.pettingzoo.recorder import ParallelRecorder

__all__ = ["ParallelEntityEnv", "ParallelRecorder"]
