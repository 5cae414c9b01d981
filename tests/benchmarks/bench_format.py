"""What the file format is for: many envs at once, one field among others, short episodes and real frames."""

import contextlib
import io
import itertools
import os
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

import entityspec as es
from tests.benchmarks import peers  # noqa: F401
from tests.benchmarks.bench_recording import FORMATS, Camera, cart_pole, collector, player, size_of
from tests.benchmarks.timing import Result, peak_memory, race

MINARI = "Minari, the better of hdf5 and arrow"


def snakes(folder, envs=1024, steps=12):
    from entity_gym.env.env_list import EnvList
    from entity_gym.examples.multi_snake import MultiSnake
    from entity_gym.serialization import SampleRecordingVecEnv
    from ragged_buffer import RaggedBufferI64

    moves = np.random.default_rng(0).integers(4, size=(97, envs, 2))
    theirs = SampleRecordingVecEnv(EnvList(MultiSnake, envs), str(folder / "snakes.blob"))
    space, their_steps = theirs.obs_space(), itertools.count()
    their_actions = itertools.cycle([{"move": RaggedBufferI64.from_array(each[..., None])} for each in moves])
    batch = gym.make_vec("entityspec_envs:MultiSnakeBatch-v0", envs, autoreset_mode="SameStep")
    ours = es.VectorRecorder(batch, folder / "snakes")
    our_actions = itertools.cycle([{"move": es.Ragged.from_arrays(each)} for each in moves])
    ours.reset(seed=0), theirs.reset(space)

    def play_ours():
        for action in itertools.islice(our_actions, steps):
            ours.step(action)

    def play_theirs():
        for action in itertools.islice(their_actions, steps):
            theirs.act(action, space), next(their_steps)

    times = race(play_ours, play_theirs, rounds=3, round_seconds=0.1)
    ours.close()
    with contextlib.redirect_stdout(io.StringIO()):
        theirs.close()
    work = f"MultiSnakeBatch played and recorded, a step of one of {envs:,} envs"
    yield Result(work, "entity-gym", *(each / steps / envs for each in times), 25)
    our_size = size_of(folder / "snakes") / es.open_dataset(folder / "snakes").total_steps
    their_size = size_of(folder / "snakes.blob") / (next(their_steps) * envs)
    yield Result(f"Bytes a step, MultiSnake on {envs:,} envs", "entity-gym", our_size, their_size, 8, "B")


def small_field(folder, length=1000, episodes=6):
    state = gym.spaces.Box(0, 1, (8,))
    fields = {
        "state": np.random.default_rng(0).random((length + 1, 8), np.float32),
        "pixels": np.resize(Camera().frames, (length + 1, 84, 84, 3)),
    }
    datasets = []
    for space in ({"state": state, "pixels": Camera.observation_space}, {"state": state}):
        with es.Writer(path := folder / f"{len(space)} fields", gym.spaces.Dict(space), Camera.action_space) as writer:
            for _ in range(episodes):
                writer.add_episode({key: fields[key] for key in space}, [0] * length, [1.0] * length, terminated=True)
        datasets.append(es.open_dataset(path))
    rng, beside = np.random.default_rng(0), datasets[0].select("state")
    times = race(lambda: beside.sample(256, rng), lambda: datasets[1].sample(256, rng))
    yield Result("256 transitions of 8 floats beside images, from disk", "the same field alone", *times, 0.5)
    peak = peak_memory(lambda: datasets[0][0].observations)
    yield Result(
        "Peak memory of reading an episode's images", "their size", peak, fields["pixels"].nbytes, 1 / 1.5, "B"
    )


def reading(folder, name, make_env, steps, read, target):
    path, datasets = folder / name, []
    with es.Recorder(make_env(), path) as env:
        player(env, steps)()
    for data_format in FORMATS:
        with collector(make_env(), data_format) as env:
            player(env, steps)()
            datasets.append(env.create_dataset(f"{name.lower().replace(' ', '-')}-{data_format}-v0"))
    ours, *theirs = race(
        lambda: [read(episode) for episode in es.open_dataset(path)],
        *(lambda each=each: list(each.iterate_episodes()) for each in datasets),
        rounds=3,
    )
    yield Result(f"Reading every episode of {name}, a step", MINARI, ours / steps, min(theirs) / steps, target)


def with_an_info_column(episode):
    return episode.observations, episode.actions, episode.rewards, episode.terminated, episode.infos.column("time")


def with_frames(episode):
    return episode.observations, episode.actions, episode.rewards, episode.terminated


class WithoutInfos(gym.Wrapper):
    """Minari needs the same keys in every info, and only a reset's has Atari's seeds."""

    def reset(self, **keywords):
        return self.env.reset(**keywords)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


def atari(stacked):
    env = gym.make("ale_py:ALE/MsPacman-v5", obs_type="grayscale" if stacked else "rgb", max_episode_steps=300)
    if stacked:
        small = gym.spaces.Box(0, 255, (84, 84), np.uint8)
        rows, columns = np.linspace(0, 209, 84).astype(int)[:, None], np.linspace(0, 159, 84).astype(int)
        env = gym.wrappers.TransformObservation(env, lambda frame: frame[rows, columns], small)
        env = gym.wrappers.FrameStackObservation(env, 4)
    return WithoutInfos(env)


def results():
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="minari")  # it asks for an author, a licence and so on
        folder = Path(name)
        os.environ["MINARI_DATASETS_PATH"] = str(folder / "minari")
        yield from snakes(folder)
        yield from reading(folder, "CartPole with an info column", cart_pole, 3000, with_an_info_column, 15)
        yield from reading(folder, "raw Atari frames", lambda: atari(False), 600, with_frames, 1)
        yield from reading(folder, "stacked Atari frames", lambda: atari(True), 600, with_frames, 1)
        yield from small_field(folder)
