"""Envs as arrays, with checks on. Ended games are reset in the same step, so every step is a real one."""

import itertools
import os
import tempfile
from functools import partial

import gymnasium as gym
import numpy as np

import entityspec as es
from entityspec.collect import collect
from tests.benchmarks.bench_encoding import COLORS, ENCODER, NAMES, ONE_HOTS, flat_by_hand, raw_observations
from tests.benchmarks.bench_envs import SNAKE, STEPS, entity_gym_snakes, random_moves
from tests.benchmarks.timing import Result, peak_memory, race

SNAKES = "entityspec_envs:MultiSnakeBatch-v0"


def player(envs, actions, method="step"):
    """A function that plays `STEPS` steps."""
    envs.reset(seed=0)
    actions, step = itertools.cycle(actions), getattr(envs, method)

    def play():
        for action in itertools.islice(actions, STEPS):
            step(action)

    return play


def random_play(num_envs, env_id=SNAKES, method="step", **options):
    envs = gym.make_vec(env_id, num_envs, autoreset_mode="SameStep", **options)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    return player(envs, [envs.action_space.sample() for _ in range(97)], method)


def scripted_play(num_envs):
    """The steps of games that have been going for a while, played again from a copy of their start."""
    envs = gym.make_vec(SNAKES, num_envs, autoreset_mode="SameStep")
    envs.reset(seed=0)
    for _ in range(STEPS):
        envs.step(envs.scripted_policy(None))
    start, actions = es.tree.copy(envs, deep=True), []
    for _ in range(STEPS):
        actions.append(envs.scripted_policy(None))
        batch = envs.step(actions[-1])[0]

    def play():
        again = es.tree.copy(start, deep=True)
        for action in actions:
            again.step(action)

    return play, batch["body"].lengths.mean()


def jumanji_snakes(num_envs):
    """As in ours, each step's result is waited for. `race` counts the CPU time of all of JAX's threads."""
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1")
    import jax
    from jumanji.environments import Snake
    from jumanji.wrappers import AutoResetWrapper

    env = AutoResetWrapper(Snake(10, 10, 180))
    step = jax.jit(jax.vmap(env.step))
    state, _ = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), num_envs))
    actions = itertools.cycle([jax.numpy.asarray(moves[:, 0]) for moves in random_moves(num_envs)[:97]])

    def play():
        nonlocal state
        for action in itertools.islice(actions, STEPS):
            state, _ = jax.block_until_ready(step(state, action))

    return play


def for_one(num_envs, *functions, rounds=3):
    return [seconds / STEPS / num_envs for seconds in race(*functions, rounds=rounds)]


def against_peers():
    for num_envs in (1024, 4096):
        plays = random_play(num_envs), random_play(num_envs, method="step_ragged"), jumanji_snakes(num_envs)
        ours, ragged, jumanji = for_one(num_envs, *plays)
        work = f"MultiSnakeBatch, a step of one of {num_envs:,} envs"
        yield Result(work, "Jumanji's Snake, jitted and vmapped", ours, jumanji, 2)
        yield Result(
            "the same by `step_ragged`, which like Jumanji makes no `final_obs`", "the same", ragged, jumanji, 2
        )
        ours, entity_gym = race(random_play(num_envs), entity_gym_snakes(64), rounds=3)
        against = "entity-gym's MultiSnake, 64 in an `EnvList`"
        yield Result("the same", against, ours / STEPS / num_envs, entity_gym / STEPS / 64, 40)
    times = for_one(64, random_play(64), random_play(64, SNAKE), rounds=7)
    yield Result("the same, of 64 envs", "MultiSnake in `EntityVectorEnv`", *times, 2.5)


def variations():
    scripted, rows = scripted_play(1024)
    plays = {
        f"scripted, {rows:.1f} body rows a game": scripted,
        "32 colours": random_play(1024, max_colors=32),
        "padded": random_play(1024, padded=True),
    }
    plain, jumanji, *times = for_one(1024, random_play(1024), jumanji_snakes(1024), *plays.values())
    for name, time in zip(plays, times, strict=True):
        yield Result(
            f"a step of one of 1,024 envs, {name}", "Jumanji's Snake", time, jumanji, others=(("plain", plain),)
        )
    envs = gym.make_vec(SNAKES, 1024)
    batch, _ = envs.reset(seed=0)
    times = race(
        partial(es.sample_actions, envs.entity_spec, batch, np.random.default_rng(0)), envs.action_space.sample
    )
    yield Result("`sample_actions` for one of 1,024 envs", "`action_space.sample`", *(time / 1024 for time in times))


def encoding():
    from entity_gym.env import Entity, Observation, ObsSpace
    from entity_gym.env.vec_env import batch_obs

    raws = raw_observations(1024)
    space = ObsSpace(entities={name: Entity(["x", "y", *map(str, range(COLORS))]) for name in NAMES})
    batch = ENCODER.encode_batch(raws)
    columns, end_to_end, in_slots = ENCODER.decode_columns(batch), {}, {}
    for name in NAMES:
        end_to_end[name] = es.Rows(columns[name], lengths=batch[name].lengths)
        present = np.arange(20) < batch[name].lengths[:, None]
        in_slots[name] = es.Rows(
            {key: np.zeros(present.shape, each.dtype) for key, each in columns[name].items()}, present=present
        )
        for key, column in columns[name].items():
            in_slots[name].rows[key][present] = column
    assert ENCODER.encode_batch(end_to_end) == ENCODER.encode_batch(in_slots) == batch

    def as_tuples(raw):
        return {name: [(x, y, *ONE_HOTS[color]) for x, y, color in rows] for name, rows in raw.items()}

    def theirs(features):
        return batch_obs([Observation(features=features(raw), done=False, reward=0.0) for raw in raws], space, {})

    ready = [Observation(features=flat_by_hand(raw), done=False, reward=0.0) for raw in raws]
    ours = (partial(ENCODER.encode_batch, each) for each in (end_to_end, in_slots))
    peers = partial(theirs, flat_by_hand), partial(theirs, as_tuples), partial(batch_obs, ready, space, {})
    lengths, present, flat, nested, encoded = race(*ours, *peers)
    others = ("from one-hot tuples", nested), ("from arrays encoded beforehand", encoded)
    for form, time in ("lengths", lengths), ("present", present):
        work = f"`encode_batch` of 1,024 observations as columns with `{form}`"
        yield Result(work, "entity-gym `batch_obs` of arrays from one flat list", time, flat, 50, others=others)


def memory():
    def play(num_envs):
        envs = gym.make_vec(SNAKES, num_envs, autoreset_mode="SameStep")
        envs.reset(seed=0)
        for _ in range(5):
            envs.step(envs.action_space.sample())

    play(10)
    few = peak_memory(partial(play, 1000)) / 1000
    for num_envs in (10_000, 100_000):
        each = peak_memory(partial(play, num_envs)) / num_envs
        yield Result(f"peak memory for one of {num_envs:,} envs", "one of 1,000", each, few, 0.9, unit="B")


def collecting():
    with tempfile.TemporaryDirectory() as folder:
        for policy, episodes in ("random", 1024), ("scripted", 256):
            counts = {SNAKES: episodes, SNAKE: episodes // 4}
            runs = [partial(collect, env_id, folder, count, policy=policy, seed=0) for env_id, count in counts.items()]
            times = (time / run().lengths.sum() for time, run in zip(race(*runs, rounds=1), runs, strict=True))
            yield Result(f"a step of `collect`, {policy}", "MultiSnake", *times)


def recorded_by_hand(folder, num_envs, policy, steps):
    """The same policy on as many games, with every episode kept."""
    with es.record(gym.make_vec(SNAKES, num_envs, autoreset_mode="SameStep"), folder) as envs:
        batch, _ = envs.reset(seed=0)
        for _ in range(steps // num_envs):
            actions = envs.action_space.sample() if policy == "random" else envs.unwrapped.scripted_policy(batch)
            batch, *_ = envs.step(actions)


def collecting_against_a_recorder():
    with tempfile.TemporaryDirectory() as folder:
        for num_envs, policy, each in itertools.product((256, 1024), ("random", "scripted"), (2, 16)):
            episodes, options = num_envs * each, {"num_envs": num_envs}
            run = partial(collect, SNAKES, folder, episodes, policy=policy, seed=0, env_options=options)
            steps = run().lengths.sum()
            ours, theirs = race(run, partial(recorded_by_hand, folder, num_envs, policy, steps), rounds=2)
            work = f"a step of `collect`, {policy}, {episodes:,} episodes in {num_envs:,} games"
            yield Result(work, "`record` around them", ours / steps, theirs / (steps // num_envs * num_envs), 0.5)


def results():
    yield from against_peers()
    yield from variations()
    yield from encoding()
    yield from memory()
    yield from collecting()
    yield from collecting_against_a_recorder()
