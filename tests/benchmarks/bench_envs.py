"""Stepping with checks on. Random actions are drawn beforehand on both sides."""

import itertools
import tempfile
from functools import partial
from time import perf_counter, process_time

import gymnasium as gym
import numpy as np

import entityspec as es
from tests.benchmarks import peers  # noqa: F401
from tests.benchmarks.timing import ALL_CORES, Result, on_cores, race

SNAKE = "entityspec_envs:MultiSnake-v0"
STEPS = 100


def random_moves(num_envs):
    return np.random.default_rng(0).integers(4, size=(997, num_envs, 2))


def entity_gym_snakes(num_envs):
    """A function that plays `STEPS` steps. An ended game is reset in the same step, here as in ours."""
    from entity_gym.env.env_list import EnvList
    from entity_gym.examples.multi_snake import MultiSnake
    from ragged_buffer import RaggedBufferI64

    envs = EnvList(MultiSnake, num_envs)
    space = envs.obs_space()
    envs.reset(space)
    actions = itertools.cycle(
        {"move": RaggedBufferI64.from_array(moves[..., None])} for moves in random_moves(num_envs)
    )

    def play():
        for action in itertools.islice(actions, STEPS):
            envs.act(action, space)

    return play


def our_snake(env=None, as_action=lambda moves: {"move": moves}):
    env = gym.make(SNAKE) if env is None else env
    env.reset(seed=0)
    actions = itertools.cycle(as_action(moves[0]) for moves in random_moves(1))

    def play():
        for action in itertools.islice(actions, STEPS):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return play


def our_snakes(envs):
    envs.reset(seed=0)
    actions = itertools.cycle({"move": es.Ragged.from_arrays(moves)} for moves in random_moves(envs.num_envs))

    def play():
        for action in itertools.islice(actions, STEPS):
            envs.step(action)

    return play


def snakes():
    against = "entity-gym's MultiSnake in `EnvList`"
    times = race(our_snake(), entity_gym_snakes(1), rounds=15)
    yield Result("MultiSnake, a step of 1 env", against, *(time / STEPS for time in times), 2.5)
    times = race(our_snakes(gym.make_vec(SNAKE, 64, autoreset_mode="SameStep")), entity_gym_snakes(64), rounds=5)
    yield Result("MultiSnake, a step of one of 64 envs", against, *(time / STEPS / 64 for time in times), 2.5)


def mean_step_seconds(num_envs, folder=None):
    """A mean over many steps, since the best of a few would leave out the garbage collector's rare full passes."""
    envs = gym.make_vec(SNAKE, num_envs, autoreset_mode="SameStep")
    envs = envs if folder is None else es.VectorRecorder(envs, f"{folder}/{num_envs}")
    envs.reset(seed=0)
    steps = max(30, 60_000 // num_envs)
    moves = np.random.default_rng(0).integers(4, size=(steps, 2 * num_envs))
    actions = [{"move": es.Ragged.from_lengths(each, [2] * num_envs)} for each in moves]
    start = process_time()
    for action in actions:
        envs.step(action)
    seconds = process_time() - start
    envs.close()
    return seconds / steps / num_envs


def many_envs():
    with tempfile.TemporaryDirectory() as recordings:
        for kind, folder in ("bare", None), ("recorded", recordings):
            few = mean_step_seconds(64, folder)
            for num_envs in (1024, 4096):
                work = f"MultiSnake, a step of one of {num_envs:,} envs, {kind}"
                yield Result(work, "one of 64 envs", mean_step_seconds(num_envs, folder), few, 1 / 1.5)


def workers():
    for mode in ("NextStep", "SameStep"):
        envs = [gym.make_vec(SNAKE, 256, autoreset_mode=mode, workers=workers) for workers in (2, 1, 0)]
        two, one, none = (time / STEPS / 256 for time in race(*map(our_snakes, envs), rounds=5, clock=perf_counter))
        for each in envs:
            each.close()
        work = f"MultiSnake, a step of one of 256 envs, `workers=2`, {mode}"
        yield Result(work, "`workers=1`", two, one, 1.5, others=(("`workers=0`", none),))


def workers_on_a_slower_game():
    """Replays one seed's legal actions, since these depend on the observation."""
    envs = [gym.make_vec("entityspec_envs:Skirmish-v0", 256, workers=workers) for workers in (2, 1)]
    actions = legal_actions(envs[0])
    times = race(*(partial(replay, each, actions) for each in envs), rounds=5, clock=perf_counter)
    for each in envs:
        each.close()
    work = "Skirmish, a step of one of 256 envs, `workers=2`"
    yield Result(work, "`workers=1`", *(time / len(actions) / 256 for time in times), 1.5)


def legal_actions(envs):
    envs.reset(seed=0)
    actions = []
    for _ in range(30):
        actions.append(envs.action_space.sample())
        envs.step(actions[-1])
    return actions


def replay(envs, actions):
    envs.reset(seed=0)
    for action in actions:
        envs.step(action)


def beside_stock_vector_envs():
    for name, padded in itertools.product(["MultiSnake", "Skirmish"], [False, True]):
        env_id = f"entityspec_envs:{name}-v0"
        ours = gym.make_vec(env_id, 64, padded=padded)
        stock = gym.make_vec(env_id, 64, "sync", wrappers=[es.PadEntities] * padded)
        actions = legal_actions(ours)
        times = race(partial(replay, ours, actions), partial(replay, stock, actions), rounds=5)
        work = f"{name}, a step of one of 64 envs, {'padded' if padded else 'ragged'}"
        yield Result(work, "the same envs in `SyncVectorEnv`", *(time / len(actions) / 64 for time in times))


class PadByHand(gym.Wrapper):
    """What a user would write for MultiSnake alone, with no checks."""

    def __init__(self, env, flat):
        super().__init__(env)
        self.max_counts = {name: entity.max_count for name, entity in env.entity_spec.entities.items()}
        self.flat = flat

    def step(self, action):
        observation, *rest = self.env.step({"move": action})
        padded = {}
        for name, max_count in self.max_counts.items():
            rows = observation[name]
            padded[name] = np.zeros((max_count, rows.shape[1]), np.float32)
            padded[name][: len(rows)] = rows
            padded[name + "_mask"] = np.zeros(max_count, bool)
            padded[name + "_mask"][: len(rows)] = True
        padded["global"] = observation["global"]
        return (np.concatenate(list(padded.values()), axis=None) if self.flat else padded), *rest


def wrappers():
    def fixed(wrap):
        return our_snake(wrap(gym.make(SNAKE)), lambda moves: moves)

    for wrapper in (es.PadEntities, es.FlattenEntities):
        times = race(fixed(wrapper), our_snake(), fixed(partial(PadByHand, flat=wrapper is es.FlattenEntities)))
        ours, bare, by_hand = (time / STEPS for time in times)
        work = f"MultiSnake, a step through `{wrapper.__name__}`"
        yield Result(work, "no wrapper", ours, bare, 1 / 1.4, others=(("an unchecked wrapper by hand", by_hand),))
    times = race(our_snake(es.FilterEntities(gym.make(SNAKE), {"head": None, "food": ["x", "y"]})), our_snake())
    yield Result("the same, `FilterEntities`", "no wrapper", *(time / STEPS for time in times))


class Idle(es.EntityEnv):
    """A game that does nothing, so that only the library's work is timed."""

    def __init__(self, units, rewarded):
        actions = {"go": es.Choice(3, actors="unit")}
        super().__init__(es.Spec({"unit": es.Entity("x", "y")}, actions=actions, rewarded=["unit"] * rewarded))
        self.view = {"unit": es.Rows(np.zeros((units, 2), np.float32), ids=range(units))}
        self.earned = {"unit": [0.5] * units} if rewarded else None

    def begin(self, options):
        return es.restart(self.view)

    def act(self, actions):
        return es.transition(1, self.view, entity_rewards=self.earned)


def entity_rewards():
    for units in 6, 1000:
        envs, action = [Idle(units, True), Idle(units, False)], {"go": np.zeros(units, int)}
        for env in envs:
            env.reset()
        times = race(*(partial(env.step, action) for env in envs))
        yield Result(f"a step of an idle game, with a reward for each of {units:,} units", "one reward", *times)


def contains():
    spec = es.Spec({"food": es.Entity("x", "y", es.Categorical("color", 4))})
    rng = np.random.default_rng(0)
    rows = [
        {"x": np.array(x), "y": np.array(y), "color": int(rng.integers(4))}
        for x, y in rng.random((1000, 2), np.float32)
    ]
    coordinate = gym.spaces.Box(-np.inf, np.inf, ())
    theirs = gym.spaces.Sequence(gym.spaces.Dict(x=coordinate, y=coordinate, color=gym.spaces.Discrete(4)))
    ours, observation, rows = es.observation_space(spec), spec.compile().encode({"food": rows}), tuple(rows)
    assert observation in ours
    assert rows in theirs
    times = race(lambda: observation in ours, lambda: rows in theirs)
    yield Result("`contains` on 1,000 entities", "Gymnasium `Sequence` of `Dict`", *times, 100)


def results():
    yield from snakes()
    yield from many_envs()
    with on_cores(ALL_CORES):
        yield from workers()
        yield from workers_on_a_slower_game()
    yield from beside_stock_vector_envs()
    yield from wrappers()
    yield from entity_rewards()
    yield from contains()
