"""Recording, reading and sampling, with default settings. Random actions are drawn beforehand on all sides."""

import contextlib
import gc
import io
import itertools
import os
import tempfile
import time
import tracemalloc
import uuid
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

import entityspec as es
from entityspec.recording.format import index
from tests.benchmarks import peers  # noqa: F401
from tests.benchmarks.timing import Result, race
from tests.recording.helpers import Counter

SNAKE = "entityspec_envs:MultiSnake-v0"
FORMATS = ("hdf5", "arrow")


class WithInfos(gym.Wrapper):
    """The same keys at every step and reset, as Minari needs. By default a float and a counter."""

    def __init__(self, env, make_info=lambda count: {"time": count * 0.02, "count": count}):
        super().__init__(env)
        self.make_info = make_info

    def reset(self, **keywords):
        self.count = 0
        return self.env.reset(**keywords)[0], self.make_info(0)

    def step(self, action):
        self.count += 1
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward, terminated, truncated, self.make_info(self.count)


class Camera(gym.Env):
    """84 x 84 x 3 frames of a drifting texture with sensor noise in its lowest bits, 100 to an episode."""

    observation_space = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        rng = np.random.default_rng(0)
        scene = rng.integers(252, size=(40, 11, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        noise = rng.integers(4, size=(101, 84, 84, 3), dtype=np.uint8)
        self.frames = [scene[top : top + 84, :84] + noise[top] for top in range(101)]

    def reset(self, **keywords):
        self.count = 0
        return self.frames[0], {}

    def step(self, action):
        self.count += 1
        return self.frames[self.count], 1.0, self.count == 100, False, {}


class Steps(Counter):
    """Costs almost nothing itself."""

    observation_space = gym.spaces.Box(0, 1e9, (2,))


def cart_pole(*make_info):
    return WithInfos(gym.make("CartPole-v1"), *make_info)


def player(env, steps, actions=None):
    """A function that plays `steps` more steps."""
    actions = itertools.cycle(actions or np.random.default_rng(0).integers(2, size=9973).tolist())
    env.reset(seed=0)

    def play():
        for action in itertools.islice(actions, steps):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return play


def collector(env, data_format="hdf5"):
    import minari

    return minari.DataCollector(env, record_infos=True, data_format=data_format, jpeg_encoding=False)


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def added_cost(folder, work, make_env, steps, target=None, rounds=6):
    """From making the recorder to having a dataset that opens, which for Minari takes `create_dataset`.

    A short round is likelier than a long one to miss a busy spell, so all sides get one number of rounds and
    count by their median.
    """
    names = (f"run-{uuid.uuid4().hex}-v0" for _ in itertools.count())
    env = make_env()

    def ours():
        with es.record(env, folder / next(names)) as recorder:
            player(recorder, steps)()

    def theirs():
        with collector(env) as recorder:
            player(recorder, steps)()
            recorder.create_dataset(next(names))

    times = np.array(
        [[processor_time(side) for side in (lambda: player(env, steps)(), ours, theirs)] for _ in range(rounds)]
    )
    added = np.median(times[:, 1:] - times[:, :1], axis=0) / steps
    return Result(f"Added cost a step, {work}", "Minari hdf5", *added, target)


def processor_time(work):
    """The kernel's share included. No side waits for the disk, and time given to other processes is left out."""
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def added_costs(folder):
    yield added_cost(folder, "CartPole with two info keys", cart_pole, 5000, 50, rounds=9)
    yield added_cost(folder, "CartPole with no info keys", lambda: gym.make("CartPole-v1"), 3000)
    many = {f"key {number}": number / 7 for number in range(100)}
    yield added_cost(folder, "CartPole with 100 info keys", lambda: cart_pole(lambda _: dict(many)), 300, rounds=3)
    yield added_cost(folder, "episodes of 1 step", lambda: Steps(1), 300)
    yield added_cost(folder, "an episode of 100,000 steps", lambda: Steps(100_000), 100_000, rounds=1)
    yield added_cost(folder, "84x84x3 images", Camera, 500)


def changing_keys(folder):
    """Minari refuses keys that change, so the comparison is with ourselves."""

    def record_and_read(key):
        numbers, path = itertools.count(), folder / uuid.uuid4().hex
        with es.record(Steps(20, lambda step: {f"key {key(next(numbers)):09}": step}), path) as recorder:
            player(recorder, 10_000)()
        read_ours(path)

    times = race(lambda: record_and_read(lambda number: number), lambda: record_and_read(lambda _: 0), rounds=5)
    work = "Recording and reading info keys that never repeat, a step"
    yield Result(work, "one key throughout", *(each / 10_000 for each in times))


def snakes(folder, num_envs, target):
    from entity_gym.env.env_list import EnvList
    from entity_gym.examples.multi_snake import MultiSnake
    from entity_gym.serialization import SampleRecordingVecEnv
    from ragged_buffer import RaggedBufferI64

    steps, our_path, their_path = 100, folder / f"snakes {num_envs}", folder / f"snakes {num_envs}.blob"
    moves = np.random.default_rng(0).integers(4, size=(997, num_envs, 2))
    theirs = SampleRecordingVecEnv(EnvList(MultiSnake, num_envs), str(their_path))
    space, their_rounds = theirs.obs_space(), itertools.count()
    theirs.reset(space)
    their_actions = itertools.cycle({"move": RaggedBufferI64.from_array(each[..., None])} for each in moves)

    def play_theirs():
        next(their_rounds)
        for action in itertools.islice(their_actions, steps):
            theirs.act(action, space)

    if num_envs == 1:
        ours = es.record(gym.make(SNAKE), our_path)
        play_ours = player(ours, steps, [{"move": each[0]} for each in moves])
    else:  # an ended game is reset in the same step, as in entity-gym
        ours = es.record(gym.make_vec(SNAKE, num_envs, autoreset_mode="SameStep"), our_path)
        ours.reset(seed=0)
        our_actions = itertools.cycle([{"move": es.Ragged.from_arrays(each)} for each in moves])

        def play_ours():
            for action in itertools.islice(our_actions, steps):
                ours.step(action)

    times = race(play_ours, play_theirs, rounds=25 if num_envs == 1 else 5)
    ours.close()
    with contextlib.redirect_stdout(io.StringIO()):
        theirs.close()
    work = f"MultiSnake played and recorded, a step of one of {num_envs} envs".replace("one of 1 envs", "1 env")
    yield Result(work, "entity-gym", *(each / steps / num_envs for each in times), target)
    if num_envs > 1:  # entity-gym's best case
        our_size = size_of(our_path) / es.open_dataset(our_path).total_steps
        their_size = size_of(their_path) / (next(their_rounds) * steps * num_envs)
        yield Result("Bytes a step, MultiSnake", "entity-gym, 64 envs", our_size, their_size, 3, "B")


def read_ours(path):
    for episode in es.open_dataset(path):
        episode.observations, episode.actions, episode.rewards, episode.terminated, list(episode.infos)


def sample_minari(dataset, rng):
    """Minari samples whole episodes, so read those that the chosen steps lie in."""
    for episode in dataset.sample_episodes(min(256, len(dataset))):
        for step in rng.integers(len(episode), size=-(-256 // len(dataset))):
            episode.observations[step : step + 2].copy(), episode.actions[step], episode.rewards[step]


def reading(folder, name, make_env, steps, targets):
    path, rng, datasets, sizes = folder / f"reading {name}", np.random.default_rng(0), [], []
    with es.record(make_env(), path) as env:
        player(env, steps)()
    for data_format in FORMATS:
        with collector(make_env(), data_format) as env:
            player(env, steps)()
            datasets.append(env.create_dataset(f"{name.lower()}-{data_format}-v0"))
        sizes.append(size_of(Path(datasets[-1].storage.data_path)))
    against = "Minari, the better of hdf5 and arrow"
    ours, *theirs = race(
        lambda: read_ours(path), *(lambda each=each: list(each.iterate_episodes()) for each in datasets), rounds=7
    )
    yield Result(f"Reading every {name} episode, a step", against, ours / steps, min(theirs) / steps, targets[0])
    lazy, loaded = es.open_dataset(path), es.open_dataset(path, in_memory=True)
    from_disk, in_memory, *theirs = race(
        lambda: lazy.sample(256, rng),
        lambda: loaded.sample(256, rng),
        *(lambda each=each: sample_minari(each, rng) for each in datasets),
        rounds=3,
    )
    yield Result(f"256 random {name} transitions, from disk", against, from_disk, min(theirs), targets[1])
    yield Result(f"256 random {name} transitions, in memory", against, in_memory, min(theirs), targets[2])
    yield Result(f"Bytes a step, {name}", against, size_of(path) / steps, min(sizes) / steps, targets[3], "B")


def peak_memory(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def write(path, steps, length):
    observations = np.random.default_rng(0).random((97, 4), np.float32)
    with es.Writer(path, gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2)) as writer:
        for _ in range(steps // length):
            episode = writer.begin(observations[0])
            for step in range(1, length + 1):
                episode.step(1, observations[step % 97], 1.0, step == length, info={"step": step})


def scaling(folder):
    write(folder / "warm-up", 100_000, 20)  # fills Python's free lists, which would count as growth
    for work, length in (("episodes of 20 steps", 20), ("one endless episode", None)):
        large, small = (
            peak_memory(lambda steps=steps: write(folder / f"{work} {steps}", steps, length or steps))  # noqa: B023
            for steps in (200_000, 20_000)
        )
        yield Result(f"Writer's peak memory, 200,000 steps in {work}", "a tenth of the steps", large, small, 0.91, "B")
    datasets = [es.open_dataset(folder / f"episodes of 20 steps {steps}") for steps in (200_000, 20_000)]
    peaks = [peak_memory(lambda data=data: sum(len(each.observations) for each in data)) for data in datasets]
    yield Result("Reader's peak memory after opening, 200,000 steps", "a tenth of the steps", *peaks, 0.91, "B")

    write(path := folder / "many", 100_000, 1)

    def read_index():
        with next(path.iterdir()).open("rb") as file:
            assert index.read_index(file)

    yield Result(
        "Opening 100,000 episodes", "only reading their index", *race(lambda: es.open_dataset(path), read_index), 1
    )


def results():
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="minari")  # it asks for an author, a licence and so on
        folder = Path(name)
        os.environ["MINARI_DATASETS_PATH"] = str(folder / "minari")
        yield from added_costs(folder)
        yield from changing_keys(folder)
        yield from snakes(folder, 1, 4)
        yield from snakes(folder, 64, 2.2)
        yield from reading(folder, "CartPole", cart_pole, 10_000, (10, 20, 500, 3))
        yield from reading(folder, "image", Camera, 2_000, [None] * 4)
        yield from scaling(folder)
