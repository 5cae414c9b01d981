"""The env checker finds each fault, shrinks it and reproduces it, and passes what is sound."""

import inspect
import pickle
import random
import re
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis.errors import InvalidArgument

import entityspec as es
from entityspec.testing import CheckFailure, check_env, env_checker, replay
from entityspec_envs.multi_snake import MultiSnake
from tests.testing import broken_envs as broken
from tests.testing.broken_envs import MOVES, Counter, Painter

ADDRESSES = re.compile("[0-9a-f]{8,}")  # of objects, and the random ids of episodes


def failure_of(make_env, **options):
    with pytest.raises(CheckFailure) as raised:
        check_env(make_env, **{"seed": 0, "max_examples": 200, "max_steps": 10} | options)
    return raised.value


def assert_reproduces(failure, **names):
    assert str(failure).endswith(failure.reproduction)
    with pytest.raises(CheckFailure) as again:
        exec(failure.reproduction, names)
    assert again.value.check == failure.check
    assert ADDRESSES.sub("", again.value.problem) == ADDRESSES.sub("", failure.problem)


def moves_of(failure):
    return [MOVES[action["move"][0]] if isinstance(action, dict) else action for action in failure.actions]


FAULTS = [
    (broken.ColorPastCap, "errors", "painter[0].color = 3: expected 0..2", ["right", "left", "left", "paint"]),
    (broken.GlobalRandom, "replay", "the global `random` was drawn from", []),
    (broken.SeededGlobalRandom, "replay", "the global `np.random` was drawn from", ["paint"]),
    (broken.KeepsColor, "reset", "played this episode before differs from a new one at reset", ["paint"]),
    (broken.KeepsFirstCoin, "reset", "first reset with the seed", []),
    (broken.KeepsIdCounter, "reset", "ids['coin'][0] is 'coin-3' instead of 'coin-1'", []),
    (broken.CrashesWhenReused, "reset", "played this episode before, step 1 raised ZeroDivisionError", ["wait"]),
    (broken.SharesInfo, "unchanged", "step 1 returned was changed later: info['moves']", ["wait", "wait"]),
    (broken.RepeatsIds, "errors", "expected unique ids", ["right", "right"]),
    (broken.Cornered, "choices", "after step 2, painter[0] has no legal choice for 'move'", ["left", "left"]),
    (broken.NanReward, "errors", "reward = nan", ["paint", "paint"]),
    (broken.Crashes, "errors", "step 2 raised ZeroDivisionError", ["right", "right"]),
    (broken.ObjectInInfo, "recording", "info['brush']", ["paint"]),
    (broken.SharesArray, "unchanged", "reset returned was changed later: observation['count'][0] is 1.0", [1]),
    (broken.LeavesSpace, "observations", "observation['count'][0] is 4.0 instead of 3.0", [1, 1]),
    (broken.WrongDtype, "observations", "observation['count'] is a float64 array", []),
    (broken.InfiniteReward, "rewards", "step 3 gave reward = -inf", [1, 1, 1]),
    (broken.OldStep, "errors", "step 1 raised ValueError: not enough values", [0]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("env", "check", "problem", "moves"), FAULTS, ids=[env.__name__ for env, *_ in FAULTS])
def test_a_fault_is_found_shrunk_and_reproduced(env, check, problem, moves):
    failure = failure_of(env, max_steps=30 if env is broken.ColorPastCap else 6)
    assert (failure.check, moves_of(failure)) == (check, moves)
    assert problem in failure.problem
    assert failure.seed < 5
    assert_reproduces(failure)


def test_a_fault_that_differs_in_every_run_is_still_reported():
    failure = failure_of(broken.UnseededGenerator)
    assert failure.check in ("replay", "reset")
    assert f"replay(UnseededGenerator, seed={failure.seed}" in str(failure)


def test_ids_must_replay_unless_that_is_skipped():
    failure = failure_of(broken.SharesIdCounter)
    assert (failure.check, failure.actions) == ("replay", [])
    assert "ids['coin'][0]" in failure.problem
    check_env(broken.SharesIdCounter, skip=["ids"], max_examples=3, max_steps=5)


@pytest.mark.parametrize(
    ("env", "steps"), [(broken.ShowsResetsLate, 4), (broken.KeepsColor, 7), (broken.ObjectInInfo, 7)]
)
def test_a_report_is_cut_where_shrinking_stopped_early(monkeypatch, env, steps):
    with pytest.raises(CheckFailure) as raised:
        replay(env, seed=0, actions=[{"move": [0]}] * 6 + [{"move": [3]}] + [{"move": [0]}] * 10)
    monkeypatch.setattr(env_checker, "smallest_failure", lambda *arguments: raised.value)
    failure = failure_of(env)
    assert len(failure.actions) == steps
    assert_reproduces(failure)


@pytest.mark.slow
def test_an_error_names_the_line_of_the_game():
    line = inspect.getsourcelines(broken.Crashes.reward)[1] + 1
    assert failure_of(broken.Crashes).problem.endswith(f"(at {broken.__file__}:{line})")


@pytest.mark.parametrize(
    "policy",
    [
        lambda observation: {"move": [3]},
        lambda game, observation: {"move": (3 * (type(game) is Painter),)},
        lambda observation, env, rng: {"move": [rng.integers(3, 4) * (env.unwrapped is not env)]},
    ],
)
def test_a_policy_takes_what_it_names(policy):
    moves = []

    def make():
        return gymnasium.wrappers.TimeLimit(Painter(), 20)

    check_env(make, policy=policy, invariant=lambda game, _: moves.extend(game.moves[-1:]), max_examples=5, seed=0)
    assert moves.count("paint") > 0.7 * len(moves) > 0


@pytest.mark.slow
def test_an_id_is_found_as_collect_finds_it():
    code = "from entityspec.testing import check_env; check_env('Skirmish-v0', policy='scripted', max_examples=2)"
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(es.SpecError, match="as in module:Absent-v0"):
        check_env("Absent-v0")


def test_long_episodes_are_played_to_the_step_limit():
    options = {"max_examples": 10, "skip": ["replay", "reset", "recording"]}
    lengths = []
    check_env(
        broken.LateFault, max_steps=699, seed=0, invariant=lambda game, _: lengths.append(len(game.moves)), **options
    )
    assert max(lengths) == 699
    with pytest.raises(CheckFailure, match="step 700 raised"):
        replay(broken.LateFault, seed=0, actions=[{"move": [0]}] * 700)


@pytest.mark.slow
def test_an_invariant_may_return_false_or_raise():
    failure = failure_of(Painter, invariant=broken.stays_off_the_left_wall)
    assert (failure.check, moves_of(failure)) == ("invariant", ["left", "left"])
    assert_reproduces(failure)

    def invariant(game, observation):
        assert observation["painter"][0, 0] < 4, "too far"

    failure = failure_of(lambda: gymnasium.wrappers.TimeLimit(Painter(), 9), invariant=invariant)
    assert "after step 2, it raised AssertionError: too far" in failure.problem
    assert isinstance(failure.__cause__, AssertionError)
    assert_reproduces(failure, make_env=Painter, invariant=invariant)


@pytest.mark.slow
def test_a_policy_reaches_what_random_play_does_not():
    def stays_short(game, observation):
        return len(observation["body"]) < 3

    check_env(MultiSnake, invariant=stays_short, seed=0, max_examples=30)
    failure = failure_of(MultiSnake, invariant=stays_short, policy=MultiSnake.scripted_policy, max_steps=12)
    assert_reproduces(failure, invariant=stays_short)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        es.PadEntities,
        es.FlattenEntities,
        lambda env: es.FilterEntities(env, {"painter": ["x"]}),
        lambda env: gymnasium.wrappers.FrameStackObservation(es.FlattenEntities(env), 2),
    ],
)
def test_wrapped_envs_get_legal_actions_and_show_their_faults(wrap):
    def strict():
        env = Painter()
        env.on_illegal = "raise"
        return wrap(env)

    check_env(strict, max_examples=8, max_steps=20, seed=0)
    failure = failure_of(lambda: wrap(broken.Cornered()))
    assert failure.check == "choices"
    assert_reproduces(failure, make_env=lambda: wrap(broken.Cornered()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["BestOfMany", "Courier", "MultiSnake", "Minefield", "Skirmish", "Swarm", "TreasureHunt"]
)
def test_the_sample_envs_pass(name):
    env_id = f"entityspec_envs:{name}-v0"
    check_env(env_id, max_examples=8, max_steps=25, seed=0)
    check_env(
        env_id, policy=type(gymnasium.make(env_id).unwrapped).scripted_policy, max_examples=3, max_steps=25, seed=0
    )


@pytest.mark.parametrize("make_env", [Counter, Counter(), Painter(), "CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_classes_instances_and_ids_pass(make_env):
    check_env(make_env, max_examples=5, max_steps=15, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(np.float32([-np.inf, 2, -np.inf]), np.float32([np.inf, np.inf, -1])),
        spaces.Box(0, 255, (9, 9), np.uint8),
        spaces.Box(-(2**63), 2**63 - 1, (), np.int64),
        spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[0, -2], [7, 0]]),
        spaces.Dict(keys=spaces.MultiBinary((2, 3)), pair=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])),
        spaces.Text(5),
        spaces.Sequence(spaces.Discrete(3)),
    ],
    ids=str,
)
def test_any_action_space_gets_members_of_it(space):
    class Picky(Counter):
        def __init__(self):
            super().__init__()
            self.action_space, self.taken = space, set()

        def step(self, action):
            assert space.contains(action)
            self.taken.add(repr(action))
            return super().step(0)

    check_env(Picky, max_examples=10, max_steps=5, seed=0)
    failure = failure_of(Picky, invariant=lambda game, _: len(game.taken) < 2, max_steps=3)
    assert_reproduces(failure, make_env=Picky, invariant=lambda game, _: len(game.taken) < 2)


@pytest.mark.slow
def test_a_reproduction_for_thousands_of_actors_is_short():
    def invariant(game, observation):
        return game.steps < 2

    failure = failure_of("entityspec_envs:Swarm-v0", invariant=invariant, max_steps=3)
    assert len(failure.reproduction) < 400
    assert_reproduces(failure, invariant=invariant)


def test_a_partial_is_written_out():
    failure = failure_of(partial(gymnasium.make, "entityspec_envs:MultiSnake-v0", max_steps=1), invariant=never)
    assert "partial(make, 'entityspec_envs:MultiSnake-v0', max_steps=1)" in failure.reproduction
    assert_reproduces(failure, invariant=never)


def never(game, observation):
    return False


def test_options_and_skipped_checks_carry_into_the_reproduction():
    check_env(broken.ObjectInInfo, skip=["recording"], max_examples=5, seed=0)
    failure = failure_of(broken.LeavesSpace, options={"start": 1}, skip=["replay"])
    assert failure.actions == [1]
    assert_reproduces(failure)


def test_replay_passes_once_the_fault_is_mended():
    failure = failure_of(broken.Crashes)
    replay(Painter, seed=failure.seed, actions=failure.actions)
    replay(Counter, seed=0, actions=[1] * 9)


def test_every_env_is_closed_and_the_global_generators_are_left_alone():
    still_open = set()

    class Tracked(broken.GlobalRandom):
        def __init__(self):
            super().__init__()
            still_open.add(self)

        def close(self):
            still_open.discard(self)

    before = random.getstate(), np.random.get_state()[1].tolist()
    with pytest.raises(CheckFailure):
        replay(Tracked, seed=0, actions=[])
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    failure_of(Tracked)
    assert not still_open


def test_a_failure_survives_pickling():
    failure = failure_of(broken.InfiniteReward)
    assert str(pickle.loads(pickle.dumps(failure))) == str(failure)


ONE_ENV = Counter()


@pytest.mark.parametrize(
    ("make_env", "options", "message"),
    [
        (3, {}, "make_env = 3"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "expected one gymnasium.Env"),
        (lambda: ONE_ENV, {}, "make a new env at each call"),
        (Counter, {"skip": ["recordng"]}, "did you mean 'recording'"),
        (Counter, {"max_steps": 0}, "max_steps = 0"),
        (Counter, {"max_examples": 0}, "max_examples = 0"),
        (Counter, {"invariant": True}, "invariant = True"),
        (Counter, {"invariant": lambda game: True}, r"takes \(game\): expected \(game, observation\)"),
        (Counter, {"policy": lambda a, b: 0}, r"takes \(a, b\): expected one parameter for the observation"),
        (Counter, {"policy": lambda game: 0}, r"takes \(game\)"),
        (Counter, {"policy": "scripted"}, "has no scripted_policy"),
        (Counter(), {"env_options": {"size": 1}}, "already made"),
    ],
)
def test_bad_arguments_are_refused(make_env, options, message):
    with pytest.raises(InvalidArgument, match=message):
        check_env(make_env, **options)


@pytest.mark.slow
def test_it_works_outside_pytest(tmp_path):
    code = f"""{inspect.getsource(broken)}
from entityspec.testing import check_env
check_env(Cornered, max_steps=10, seed=0)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert result.stdout == ""
    assert "CheckFailure: the check 'choices' failed" in result.stderr
    assert result.stderr.endswith(
        "import numpy as np\nfrom entityspec.testing import replay\n\nreplay(Cornered, seed=0, actions=[\n"
        + "    {'move': np.array([1])},\n" * 2
        + "])\n"
    )


class DeadEnd(es.EntityEnv):
    """The unit has no `weapon` to choose, which matters only if it can be sent to attack from afar."""

    def __init__(self, orders, ranges):
        actions = {
            "order": es.Choice(["rest", "walk", "attack"], masked=True),
            "range": es.Choice(["near", "far"], actors="unit", masked=True, when={"order": ["walk", "attack"]}),
            "weapon": es.Choice(2, actors="unit", masked=True, when={"range": "far", "order": ["rest", "attack"]}),
        }
        super().__init__(es.Spec({"unit": es.Entity("x")}, actions=actions))
        self.raw = {"unit": [(0,)], "order_mask": orders, "range_mask": [ranges], "weapon_mask": [[0, 0]]}

    def begin(self, options):
        return es.restart(self.raw)

    def act(self, actions):
        return es.transition(0, self.raw)


def test_having_no_choice_under_a_when_fails_only_if_legal_choices_lead_there():
    failure = failure_of(partial(DeadEnd, [1, 1, 1], [1, 1]))
    assert (failure.check, failure.actions) == ("choices", [])
    assert "weapon" in failure.problem
    for masks in ([1, 1, 0], [1, 1]), ([1, 1, 1], [1, 0]):
        check_env(partial(DeadEnd, *masks), max_examples=2, max_steps=3, seed=0)
