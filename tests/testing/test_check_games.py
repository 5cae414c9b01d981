"""`check_env` on games for several players."""

import pytest
from hypothesis.errors import InvalidArgument

from entityspec.testing import CheckFailure, check_env
from tests.env.player_games import Nim, Tokens


class Leaky(Tokens):
    """North gets the view of east two steps before the end."""

    def act(self, actions):
        step = super().act(actions)
        if self.left == 2:
            step.observation["north"] = step.observation["east"]
        return step


def only_own_tokens(game, player, view):
    return (view["token"][:, 1] == game.players.index(player)).all()


@pytest.mark.parametrize(("game", "policy"), [(Tokens, None), (Nim, None), ("Outposts-v0", "scripted")])
def test_sound_games_pass(game, policy):
    check_env(game, policy=policy, max_examples=5, max_steps=8, seed=0)


def test_a_view_rule_finds_a_leak_and_its_reproduction_fails_alike():
    check_env(Tokens, view_rule=only_own_tokens, max_examples=5, seed=0)
    with pytest.raises(CheckFailure, match="the rule for 'north' returned") as caught:
        check_env(Leaky, view_rule=only_own_tokens, max_examples=30, seed=0)
    assert caught.value.check == "views"
    with pytest.raises(CheckFailure, match="the rule for 'north' returned"):
        exec(caught.value.reproduction, {})


def test_a_player_who_must_act_and_has_no_choice_is_named():
    class Stuck(Nim):
        def acting_players(self):
            return self.players

    with pytest.raises(CheckFailure, match="second: the env has no legal choice"):
        check_env(Stuck, max_examples=2)


def test_a_view_rule_needs_a_game():
    with pytest.raises(InvalidArgument, match="give invariant="):
        check_env("CartPole-v1", view_rule=only_own_tokens)
