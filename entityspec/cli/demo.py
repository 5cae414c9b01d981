"""The main job from end to end: declare, encode, play, record, read back and compare."""

import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import gymnasium
import numpy as np

import entityspec as es
from entityspec.cli import terminal

ENV_ID = "entityspec_envs:MultiSnake-v0"


def run(folder: Path | None, episodes: int) -> None:
    if folder is None:
        with tempfile.TemporaryDirectory() as temporary:
            _show(Path(temporary), episodes)
        terminal.lines("\nTo keep a recording and watch it: entityspec demo runs/snake && entityspec view runs/snake")
    else:
        _show(folder, episodes)
        terminal.lines(f"\nTo watch it: entityspec view {shlex.quote(str(folder))}")


def _show(folder: Path, episodes: int) -> None:
    env = gymnasium.make(ENV_ID)
    spec, policy = env.get_wrapper_attr("entity_spec"), env.get_wrapper_attr("scripted_policy")
    terminal.heading("MultiSnake declares its world once")
    terminal.lines(spec)

    terminal.heading("One encoded observation, 12 steps into a game")
    observation, _ = env.reset(seed=0)
    for _ in range(12):
        observation, *_ = env.step(policy(observation))
    for key, array in observation.items():
        click.echo(f"{key}: {array.shape} {array.dtype}, columns {', '.join(spec.compile().columns(key))}\n{array}")

    terminal.heading(f"Playing and recording {terminal.counted(episodes, 'episode')} with the scripted policy")
    played = []
    with es.record(env, folder) as recorder, terminal.progress_bar("Episodes", episodes) as progress:
        for seed in range(episodes):
            played.append(play(recorder, policy, seed))
            progress(seed + 1)
        file = recorder.writer.file.path

    data = es.open_dataset(file)  # the folder may hold earlier runs too
    compare(played, data)
    outcomes, counts = np.unique(data.infos.column("outcome").compressed(), return_counts=True)
    terminal.heading("Reopened: every observation, action, reward and info equals what was played")
    terminal.table(
        None,
        [
            ("episodes", f"{len(data):,}"),
            ("steps", f"{data.total_steps:,}"),
            ("mean return", f"{data.mean_return:.3f}, where a perfect game gets 1"),
            ("outcomes", ", ".join(f"{outcome} {count}" for outcome, count in zip(outcomes, counts, strict=True))),
            ("on disk", f"{terminal.size(file.stat().st_size)}, {file.stat().st_size / data.total_steps:.0f} B a step"),
        ],
    )


def play(env: es.Recorder, policy: Callable[[es.Observation], object], seed: int) -> dict[str, object]:
    """An episode as the agent saw it, under the names of an `Episode`'s attributes."""
    observation, info = env.reset(seed=seed)
    observations, infos, actions, rewards = [observation], [info], [], []
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(policy(observations[-1]))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
        infos.append(info)
    steps = {"observations": observations, "actions": actions, "rewards": rewards, "infos": infos}
    return steps | {"id": env.episode_id, "terminated": terminated, "truncated": truncated}


def compare(played: list[dict[str, object]], data: es.Dataset) -> None:
    if len(played) != len(data):
        raise es.RecordingError(f"{len(played)} episodes were played, and {len(data)} were read back")
    for number, (expected, episode) in enumerate(zip(played, data, strict=True)):
        read = {name: es.tree.unbatch(getattr(episode, name)) for name in ("observations", "actions", "infos")}
        read |= {name: getattr(episode, name) for name in ("id", "terminated", "truncated")}
        if found := es.tree.difference(read | {"rewards": episode.rewards.tolist()}, expected, f"episode[{number}]"):
            raise es.RecordingError(f"the recording differs from what was played: {found}")
