"""`evaluate`: scores that can be worked out by hand, on every kind of env."""

import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.collect import evaluate
from entityspec_envs.multi_snake_batch import MultiSnakeBatch
from tests.collect.games import Batched, Fuse, Highest, saying
from tests.env.player_games import Nim, Tokens

FORMS = {
    "side by side": lambda: (Fuse, {}),
    "two games": lambda: (Fuse, {"num_envs": 2}),
    "wrapped": lambda: (lambda: gym.Wrapper(Fuse()), {}),
    "one env": lambda: (Fuse(), {}),
    **{
        mode: lambda mode=mode: (es.EntityVectorEnv(Fuse, 3, autoreset_mode=mode), {})
        for mode in ("NextStep", "SameStep", "Disabled")
    },
    "padded": lambda: (es.EntityVectorEnv(Fuse, 3, padded=True), {}),
}


def lengths_of(seeds):
    return np.array([Fuse().reset(seed=seed)[0]["global"][0] for seed in seeds], float)


@pytest.mark.parametrize("form", FORMS)
def test_every_policy_gets_whole_episodes_of_the_same_seeds(form, tmp_path):
    (env, options), lengths = FORMS[form](), lengths_of(range(7, 47))
    result = evaluate(env, {"one": saying(1), "two": saying(2)}, 40, seed=7, env_options=options, record=tmp_path)
    assert set(lengths) == {1, 9}
    for name, factor in (("one", 1), ("two", 2)):
        score = result[name]
        assert score.returns.tolist() == (factor * lengths).tolist()
        assert (score.mean, score.length) == pytest.approx((factor * lengths.mean(), lengths.mean()))
        assert score.error == pytest.approx(factor * lengths.std(ddof=1) / math.sqrt(40))
        assert score[-4:] == (0, 0, 0, 0)
    assert (result.steps, result.ratings()) == (2 * lengths.sum(), {})
    stored = [(each.metadata["policy"], each.seed, each.total_reward) for each in es.open_dataset(tmp_path)]
    expected = [(name, 7 + place, total) for name in result for place, total in enumerate(result[name].returns)]
    assert sorted(stored) == expected


def test_a_batched_policy_is_asked_once_a_step_and_forgets_each_episode():
    policy, lengths = Batched(), lengths_of(range(40))
    assert evaluate(Fuse, policy, 40)["Batched"].returns.tolist() == (lengths * (lengths - 1) / 2).tolist()
    assert set(policy.sizes) == {10}


@pytest.mark.parametrize("env", ["Fuse-v0", lambda: gym.Wrapper(gym.make("Fuse-v0"))])
@pytest.mark.parametrize(("max_steps", "limit"), [(None, 5), (3, 3), (7, 5)])
def test_the_shorter_time_limit_holds(env, max_steps, limit, monkeypatch):
    monkeypatch.setitem(gym.registry, "Fuse-v0", gym.envs.registration.EnvSpec("Fuse-v0", Fuse, max_episode_steps=5))
    (score,), lengths = evaluate(env, saying(1), 12, max_steps=max_steps).values(), lengths_of(range(12))
    assert (score.returns.tolist(), score.truncated) == (lengths.clip(max=limit).tolist(), np.mean(lengths > limit))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_the_games_of_a_batch_env_begin_alike_for_every_policy(mode, tmp_path):
    envs = MultiSnakeBatch(4, max_episode_steps=20, autoreset_mode=mode)
    result = evaluate(envs, ["random", "scripted"], 10, record=tmp_path)
    data = es.open_dataset(tmp_path)
    firsts = [es.tree.take(each.observations, 0) for each in data]
    assert es.tree.difference(firsts[:10], firsts[10:]) is None
    assert es.tree.difference(firsts[:4], firsts[4:8]) is not None
    assert [each.total_reward for each in data] == pytest.approx(
        [*result["random"].returns, *result["scripted"].returns]
    )
    assert (envs.autoreset_mode.value, envs.closed) == (mode, False)


def test_the_same_call_gives_the_same_scores_and_reports_its_progress():
    shares = []
    first, again, other = (
        evaluate(Fuse, ["random", "random"], 20, seed=seed, progress=shares.append) for seed in (0, 0, 100)
    )
    assert list(first) == ["random", "random (2)"]
    assert first["random"].returns.tolist() == again["random (2)"].returns.tolist() != other["random"].returns.tolist()
    assert shares[: shares.index(1) + 1] == sorted(shares[: shares.index(1) + 1])


def test_a_network_draws_its_actions_unless_it_is_deterministic():
    pytest.importorskip("torch")
    from entityspec.nn import EntityPolicy

    policy = EntityPolicy(Highest().entity_spec)
    drawn, likeliest = (evaluate(Highest, policy, 20, deterministic=each)["EntityPolicy"] for each in (False, True))
    assert drawn.error > 0 == likeliest.error


def test_one_episode_has_no_error():
    assert math.isnan(evaluate("CartPole-v1", "random", 1)["random"].error)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_a_game_is_played_on_every_side(wrap, tmp_path):
    def best(view):
        return {"take": int(view["global"][0] % 3 == 2)}

    result = evaluate(lambda: wrap(Nim()), {"best": best, "one": lambda view: {"take": 0}}, 6, record=tmp_path)
    # Taking one of five sticks leaves four, from which the best play wins too.
    assert (result["best"][-3:], result["one"][-3:]) == ((12, 0, 0), (0, 0, 12))
    sides = [result.score("best", opponent="one", player=player) for player in ("first", "second")]
    assert [(each.mean, each.length, each.wins) for each in sides] == [(0.875, 2, 6), (0.75, 2, 6)]
    data = es.open_dataset(tmp_path)
    winners = [each.metadata["policy"][each.metadata["agent"]] for each in data if each.total_reward > 0]
    assert (winners, len(data), data.total_steps) == (["best"] * 12, 24, result.steps)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_the_outcome_decides_a_game_where_there_is_one(wrap):
    def records(**options):
        result = evaluate(lambda: wrap(Highest(**options)), {"low": saying(1), "high": saying(2), "same": saying(2)}, 3)
        return [score[-3:] for score in result.values()]

    assert records() == [(0, 0, 12), (6, 6, 0), (6, 6, 0)]
    assert records(lowest_wins=True) == [(12, 0, 0), (0, 6, 6), (0, 6, 6)]


def test_games_of_one_seed_count_as_one_sample():
    (score,) = evaluate(Highest, "random", 50, opponents=[saying(0), saying(0), saying(0)]).values()
    assert score.error == pytest.approx(score.returns.std(ddof=1) / math.sqrt(50))
    assert score.wins + score.draws == 300


def test_opponents_are_met_but_not_judged_and_a_lone_policy_meets_random_play():
    result = evaluate(Highest, {"a": saying(1), "b": saying(3)}, 2, opponents={"a": saying(2)})
    assert [(each.policy, each.opponent) for each in result.matches] == [("a", "a (2)")] * 2 + [("b", "a (2)")] * 2
    assert (result["a"].losses, result["b"].wins) == (4, 4)
    assert {each.opponent for each in evaluate(Highest, saying(1), 2).matches} == {"random"}


def test_policies_for_some_players_play_only_those_sides():
    def lineups(*arguments, **options):
        return [(each.seat, each.lineup) for each in evaluate(*arguments, 1, **options).matches]

    assert lineups(Highest, "random", opponents={"a": {"blue": saying(1)}}) == [(0, ("random", "a"))]
    assert lineups(Highest, {"red": "random"}) == [(0, ("red=random", "random"))]
    three = {"n": {"north": "random"}, "e": {"east": "random"}, "s": {"south": "random"}}
    assert {lineup for _, lineup in lineups(Tokens, three)} == {("n", "e", "s")}
    assert lineups(Tokens, {"a": "random"}, opponents={"b": "random"}) == [
        (0, ("a", "b", "b")),
        (1, ("b", "a", "b")),
        (2, ("b", "b", "a")),
    ]


def test_ratings_give_back_the_odds_of_the_games():
    pytest.importorskip("choix")
    ratings = evaluate(Highest, {"low": saying(1), "high": saying(2)}, 5).ratings()
    assert ratings == pytest.approx({"low": -200 * math.log10(21), "high": 200 * math.log10(21)})  # 10.5 to 0.5
    policies = {"a": saying(0), "b": saying(1), "same": saying(1), "c": saying(2)}
    ratings, backwards = (evaluate(Highest, dict(each), 5).ratings() for each in (policies, reversed(policies.items())))
    assert ratings == pytest.approx(backwards, abs=0.01)
    assert ratings["a"] < ratings["b"] == pytest.approx(ratings["same"], abs=0.01)
    assert ratings["b"] < ratings["c"]
    three = evaluate(lambda: Highest(players=["a", "b", "c"]), {"low": saying(1), "high": saying(2)}, 5)
    assert three["high"][-3:] == (15, 0, 0)
    assert three.ratings()["high"] == pytest.approx(200 * math.log10(61))  # 30 games, and the added draw


@pytest.mark.parametrize(
    ("env", "policies", "options", "message"),
    [
        (Fuse, [], {}, "at least one policy"),
        (Fuse, "scripted", {}, "no scripted_policy"),
        (Fuse, "random", {"episodes": 0}, "episodes = 0"),
        (Fuse, "random", {"seed": -1}, "seed = -1"),
        (Fuse, "random", {"opponents": "random"}, "the env has one player"),
        (Fuse, "random", {"env_options": {"num_envs": 0}}, "num_envs = 0"),
        (Fuse, [{"red": "random"}], {}, "there are policies for"),
        (Fuse(), "random", {"env_options": {"size": 1}}, "env_options cannot change"),
        (es.EntityVectorEnv(Fuse, 2), "random", {"max_steps": 1}, "max_steps cannot change"),
        (gym.make_vec("CartPole-v1", 2), "random", {}, "a function that makes one env"),
        (Highest, {"red": "random", "bleu": "random"}, {}, "did you mean 'blue'"),
        (Highest, [{"red": "random"}, {"red": saying(1)}], {}, "nobody to play against"),
    ],
)
def test_a_mistake_is_named_before_anything_is_recorded(env, policies, options, message, tmp_path):
    with pytest.raises(es.SpecError, match=message):
        evaluate(env, policies, record=tmp_path / "d", **options)
    assert not (tmp_path / "d").exists()


@pytest.mark.slow
def test_it_needs_no_pytorch():
    code = "from entityspec.cli import main; main('eval Outposts-v0 random scripted -n 1'.split())"
    blocked = "import sys; sys.modules['torch'] = sys.modules['choix'] = None; "
    output = subprocess.check_output([sys.executable, "-c", blocked + code], encoding="utf-8")
    assert "Wins" in output
    assert "'ratings' extra" in output
