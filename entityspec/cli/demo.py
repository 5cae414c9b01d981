"""The main job from end to end: declare, encode, play, record, read back and compare."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import gymnasium
import numpy as np

import entityspec as es
from entityspec.cli import terminal

ENV_ID = "entityspec_envs:MultiSnake-v0"


class Played(NamedTuple):
    """An episode as the agent saw it."""

    id: str | int | None
    observations: list[dict[str, Any]]
    infos: list[dict[str, Any]]
    actions: list[dict[str, Any]]
    rewards: list[Any]
    ending: tuple[bool, bool]


def run(folder: Path, episodes: int) -> None:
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
    with es.Recorder(env, folder) as recorder, terminal.progress_bar("Episodes", episodes) as progress:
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


def play(env: es.Recorder, policy: Callable[[Any], Any], seed: int) -> Played:
    observation, info = env.reset(seed=seed)
    observations, infos, actions, rewards = [observation], [info], [], []
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(policy(observations[-1]))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
        infos.append(info)
    return Played(env.episode_id, observations, infos, actions, rewards, (terminated, truncated))


def compare(played: list[Played], data: es.Dataset) -> None:
    if len(played) != len(data):
        raise es.RecordingError(f"{len(played)} episodes were played, and {len(data)} were read back")
    for number, (game, episode) in enumerate(zip(played, data, strict=True)):
        verdicts = {
            "id": game.id == episode.id,
            "observations": _same(game.observations, episode.observations),
            "actions": _same(game.actions, episode.actions),
            "rewards": game.rewards == episode.rewards.tolist(),
            "infos": game.infos == list(episode.infos),
            "ending": game.ending == (episode.terminated, episode.truncated),
        }
        if wrong := [name for name, same in verdicts.items() if not same]:
            raise es.RecordingError(f"episode {number} differs from what was played in its {' and '.join(wrong)}")


def _same(steps: list[dict[str, Any]], batch: dict[str, Any]) -> bool:
    def bits(array: Any) -> tuple[Any, ...]:
        return array.dtype, array.shape, array.tobytes()

    return steps[0].keys() == batch.keys() and all(
        [bits(step[key]) for step in steps] == list(map(bits, batch[key])) for key in batch
    )
