"""The checkers on envs with a reward for each entity."""

from itertools import count

import numpy as np
import pytest

import entityspec as es
from entityspec.testing import CheckFailure, check_env, check_spec
from tests.env.rewarded_games import SPEC, Crew, Crews, Shifts, view


def test_sound_envs_pass():
    check_spec(SPEC, max_examples=5)
    check_env(Crew, max_examples=3)
    check_env(Shifts, max_examples=3)
    check_env(Crews, max_examples=3)


def test_rewards_that_go_to_other_rows_in_a_replay_are_found_though_their_sum_is_the_same():
    calls = count()

    class Fickle(Crew):
        def act(self, actions):
            return es.termination(0, view(1), entity_rewards={"unit": np.roll([1, 0, 0], next(calls))})

    with pytest.raises(CheckFailure, match=r"entity_rewards\['unit'\]"):
        check_env(Fickle, max_examples=3)
