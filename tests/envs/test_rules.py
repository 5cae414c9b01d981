"""Each game's rules, on boards that are laid out by hand."""

import inspect

import numpy as np
import pytest

import entityspec as es
from entityspec_envs import treasure_hunt
from entityspec_envs.best_of_many import BestOfMany
from entityspec_envs.courier import COBBLES, WALL, Courier, Parcel
from entityspec_envs.minefield import Minefield
from entityspec_envs.multi_snake import MultiSnake
from entityspec_envs.skirmish import Fighter, Kind, Skirmish
from entityspec_envs.swarm import Swarm

UP, DOWN, LEFT, RIGHT, DEFUSE = range(5)


def laid_out(game, state, **options):
    """An env that has been reset, and whose episode starts from `state`."""

    class LaidOut(game):
        def begin(self, options):
            super().begin(options)
            assert state.keys() <= vars(self).keys()
            vars(self).update(state)
            return es.restart(treasure_hunt.observe(self) if game is treasure_hunt.TreasureHunt else self.observe())

    env = LaidOut(render_mode="ansi", **options)
    env.reset(seed=0)
    return env


def snakes(bodies, food, **options):
    state = {"snakes": bodies, "food": food, "snake_cells": {cell for body in bodies for cell in body}}
    growth = sum(len(body) - 1 for body in bodies)
    return laid_out(MultiSnake, state | {"growth": growth}, num_snakes=len(bodies), **options)


class TestMultiSnake:
    def test_the_start(self):
        observation, _ = MultiSnake(num_snakes=3, max_colors=32).reset(seed=0)
        assert [observation[name].shape for name in ("head", "body", "food")] == [(3, 34), (0, 34), (3, 34)]
        for name in ("head", "food"):
            assert sorted(observation[name][:, 2:].argmax(axis=1)) == [0, 1, 2]
        assert len({(x, y) for name in ("head", "food") for x, y in observation[name][:, :2].tolist()}) == 6

    def test_its_own_food_grows_a_snake_pays_and_respawns(self):
        env = snakes([[(1, 1)], [(5, 5)]], {(2, 1): 0, (9, 9): 1})
        observation, reward, terminated, truncated, _ = env.step({"move": [RIGHT, UP]})
        assert (reward, terminated, truncated) == (pytest.approx(1 / 20), False, False)
        assert observation["head"].tolist() == [[2, 1, 1, 0], [5, 4, 0, 1]]
        assert observation["body"].tolist() == [[1, 1, 1, 0]]
        assert sorted(env.food.values()) == [0, 1]
        assert env.snake_cells.isdisjoint(env.food)

    def test_food_respawns_only_after_all_have_moved(self):
        for seed in range(30):  # the only free cells are the ones that the second snake leaves and enters
            env = snakes([[(0, 0)], [(0, 1)]], {(1, 0): 0}, board_size=2)
            env.np_random = np.random.default_rng(seed)
            assert not env.step({"move": [RIGHT, RIGHT]})[2]
            assert env.food == {(0, 1): 0}

    @pytest.mark.parametrize(
        ("move", "outcome"), [(LEFT, "wall"), (RIGHT, "snake"), (UP, "snake"), (DOWN, "wrong food")]
    )
    def test_a_crash_terminates(self, move, outcome):
        env = snakes([[(0, 5), (0, 4)], [(2, 5), (1, 5)]], {(9, 9): 0, (0, 6): 1})
        *_, reward, terminated, truncated, info = env.step({"move": [move, RIGHT]})
        assert (reward, terminated, truncated, info["outcome"]) == (0, True, False, outcome)

    def test_a_full_snake_neither_grows_nor_pays(self):
        env = snakes([[(1, 1), (0, 1)], [(5, 5)]], {(2, 1): 0, (9, 9): 1}, max_length=2)
        observation, reward, terminated, *_ = env.step({"move": [RIGHT, UP]})
        assert (len(observation["body"]), len(observation["food"]), reward, terminated) == (1, 2, 0, False)

    def test_the_game_is_won_when_all_are_full(self):
        env = snakes([[(1, 1)], [(5, 5)]], {(2, 1): 0, (5, 4): 1}, max_length=2)
        _, reward, terminated, _, info = env.step({"move": [RIGHT, UP]})
        assert (reward, terminated, info["outcome"]) == (1, True, "won")

    def test_time_truncates_and_infos_differ(self):
        env = snakes([[(1, 1)]], {(9, 9): 0}, max_steps=2)
        middle, last = env.step({"move": [RIGHT]}), env.step({"move": [RIGHT]})
        assert (middle[2:4], last[2:4], last[0]["global"].tolist()) == ((False, False), (False, True), [2])
        assert len({frozenset(info) for info in (MultiSnake().reset()[1], middle[4], last[4])}) == 3

    def test_text(self):
        env = snakes([[(0, 0), (1, 0)], [(2, 2)]], {(0, 1): 0, (1, 2): 1}, board_size=3)
        assert env.render() == "A a .\n0 . .\n. 1 B"


def minefield(rover, mines, **options):
    return laid_out(Minefield, {"rover": rover, "exit": (4, 2), "mines": mines}, size=5, **options)


class TestMinefield:
    def test_numbers_are_normalised_and_kinds_labelled(self):
        env = minefield((1, 2), {(3, 4): "heavy"})
        observation = env.last_time_step.observation
        assert observation["rover"].tolist() == [[0.25, 0.5, 1]]
        assert observation["mine"].tolist() == [[0.75, 1, 0, 1]]
        assert env.entity_spec.compile().columns("mine")[2:] == ("kind=light", "kind=heavy")

    @pytest.mark.parametrize(
        ("order", "reward", "terminated", "mines"),
        [(RIGHT, 0.99, True, 2), (UP, -0.26, False, 1), (DOWN, -1.01, True, 1), (LEFT, -0.01, False, 2)],
    )
    def test_what_a_step_costs(self, order, reward, terminated, mines):
        result = minefield((3, 2), {(3, 1): "light", (3, 3): "heavy"}).step({"order": order})
        assert (len(result[0]["mine"]), *result[1:4]) == (mines, pytest.approx(reward), terminated, False)

    def test_defusing_clears_the_four_cells_and_needs_a_charge_and_a_mine(self):
        env = minefield((1, 0), {(2, 0): "heavy", (1, 1): "light", (2, 1): "heavy"}, max_charges=1)
        assert env.last_time_step.observation["order_mask"].tolist() == [False, True, True, True, True]
        env.step({"order": DEFUSE})
        assert env.mines == {(2, 1): "heavy"}
        assert not env.step({"order": DOWN})[0]["order_mask"][DEFUSE]
        assert not minefield((0, 0), {(2, 2): "light"}).last_time_step.observation["order_mask"][DEFUSE]

    def test_an_illegal_order_wastes_the_step_or_is_refused(self):
        env = minefield((0, 0), {}, max_steps=1)
        *_, truncated, info = env.step({"order": UP})
        assert (env.rover, truncated, info["illegal_actions"]) == ((0, 0), True, {"order": [None]})
        with pytest.raises(es.ActionError, match="masked out"):
            minefield((0, 0), {}, on_illegal="raise").step({"order": UP})

    def test_a_full_field_leaves_both_edges_free(self):
        env = Minefield(size=4, num_mines=8, render_mode="ansi")
        env.reset(seed=0)
        assert set(env.mines) == {(x, y) for x in (1, 2) for y in range(4)}
        assert (env.rover[0], env.exit[0]) == (0, 3)

    def test_text(self):
        lines = minefield((0, 2), {(1, 2): "light", (3, 2): "heavy"}).render().split("\n")
        assert lines[2] == "@ o . X E"


def skirmish(units, enemies, **options):
    """Each fighter is (x, y, health, kind, item). Units have the ids 100 and up, and enemies 200 and up."""
    state = {
        side: {id: Fighter(id, *fighter) for id, fighter in enumerate(fighters, first)}
        for side, fighters, first in (("units", units, 100), ("enemies", enemies, 200))
    }
    return laid_out(Skirmish, state | {"taken": {fighter[:2] for fighter in units + enemies}}, **options)


class TestSkirmish:
    WAIT, UP, DOWN, LEFT, RIGHT = range(5)
    NO_TARGET = 12

    def test_masks_follow_free_cells_and_reach(self):
        units = [(0, 0, 10, Kind.KNIGHT, 49_999), (1, 0, 5, Kind.ARCHER, 7)]
        env = skirmish(units, [(0, 1, 10, Kind.KNIGHT, 0), (4, 0, 10, Kind.KNIGHT, 0), (5, 0, 10, Kind.KNIGHT, 0)])
        observation = env.last_time_step.observation
        assert observation["unit"].tolist() == [[0, 0, 1, 1, 0], [1, 0, 0.5, 0, 1]]
        assert observation["unit_item"].tolist() == [49_999, 7]
        assert observation["move_mask"].tolist() == [[1, 0, 0, 0, 0], [1, 0, 1, 0, 1]]
        assert [np.flatnonzero(row).tolist() for row in observation["attack_mask"]] == [[0, 12], [0, 1, 12]]

    def test_a_strike_hits_its_target_with_the_items_bonus(self):
        env = skirmish([(5, 5, 10, Kind.ARCHER, 5)], [(8, 5, 10, Kind.KNIGHT, 0), (5, 8, 10, Kind.KNIGHT, 0)])
        env.step({"move": [self.WAIT], "attack": [1]})
        assert [(each.x, each.y, each.health) for each in env.enemies.values()] == [(7, 5, 10), (5, 7, 7)]

    def test_the_dead_pay_and_do_not_strike_back(self):
        env = skirmish([(5, 5, 1, Kind.KNIGHT, 0)], [(6, 5, 3, Kind.KNIGHT, 0)])
        observation, reward, terminated, *_ = env.step({"move": [self.LEFT], "attack": [0]})
        assert (observation["enemy"].shape, reward, terminated, env.taken) == ((0, 5), 1, False, {(4, 5)})

    def test_the_last_death_terminates(self):
        env = skirmish([(5, 5, 3, Kind.KNIGHT, 0)], [(6, 5, 3, Kind.KNIGHT, 0)])
        observation, *rest = env.step({"move": [self.WAIT], "attack": [self.NO_TARGET]})
        assert (observation["move_mask"].shape, *rest) == ((0, 5), -1, True, False, {"killed": 0, "lost": 1})

    def test_the_earlier_row_gets_a_contested_cell(self):
        env = skirmish([(0, 0, 10, Kind.KNIGHT, 0), (2, 0, 10, Kind.KNIGHT, 0)], [])
        observation, *_ = env.step({"move": [self.RIGHT, self.LEFT], "attack": [self.NO_TARGET] * 2})
        assert observation["unit"][:, 0].tolist() == [1, 2]

    def test_arrivals_stop_at_the_caps_and_time_truncates(self):
        env = skirmish([(0, 0, 10, Kind.KNIGHT, 0)], [], max_units=2, max_enemies=1, max_steps=9)
        counts = []
        for _ in range(9):
            observation, _, _, truncated, _ = env.step({"move": [0] * len(env.units), "attack": [1] * len(env.units)})
            counts.append((len(observation["unit"]), len(observation["enemy"])))
        assert counts == [(1, 0)] * 3 + [(1, 1)] * 4 + [(2, 1)] * 2
        assert truncated

    def test_text(self):
        assert skirmish([(0, 0, 1, Kind.KNIGHT, 0)], [(2, 0, 1, Kind.ARCHER, 0)]).render().startswith("K . a .")


def swarm(position, velocity, **options):
    state = {"position": position, "velocity": velocity, "docks": [(0.5, -0.5)]}
    state = {name: np.array(values, np.float32) for name, values in state.items()}
    return laid_out(Swarm, state, num_drones=len(position), num_docks=1, **options)


class TestSwarm:
    def test_there_are_thousands_in_float16(self):
        observation, _ = Swarm().reset(seed=0)
        assert (observation["drone"].shape, observation["drone"].dtype) == ((4096, 4), np.float16)

    def test_drones_dock_or_get_lost_and_the_rest_keep_their_ids(self):
        env = swarm([(0.5, -0.44), (0, 0), (0.999, 0), (0.5, -0.5)], [(0, -1), (0, 0), (1, 0), (0, 0)])
        observation, reward, terminated, _, info = env.step({"thrust": [(0, 0), (1, -1), (0, 0), (0, 0)]})
        assert (reward, terminated, info, env.last_ids) == (0.25, False, {"docked": 2, "lost": 1}, {"drone": (1,)})
        np.testing.assert_allclose(observation["drone"], [[0.002, -0.002, 0.1, -0.1]], rtol=1e-3)

    def test_full_thrust_stays_within_the_bounds_up_to_the_edge(self):
        env, terminated = swarm([(-1, 1)], [(1, 0)]), False
        while not terminated:
            assert env.render().count(".") == 1
            _, reward, terminated, *_ = env.step({"thrust": [(1, 0)]})
        assert reward == -1

    def test_time_truncates(self):
        assert swarm([(0, 0)], [(0, 0)], max_steps=1).step({"thrust": [(0, 0)]})[2:4] == (False, True)

    def test_y_points_down(self):
        assert swarm([(0, 0)], [(0, 0)]).render().split("\n")[8].index("O") == 2 * 24


class TestTreasureHunt:
    def test_the_file_is_under_60_lines(self):
        assert len(inspect.getsource(treasure_hunt).splitlines()) < 60

    def test_treasure_pays_once_and_the_last_one_terminates(self):
        treasures = {(1, 0): treasure_hunt.Treasure(1, 0, "gem"), (0, 1): treasure_hunt.Treasure(0, 1, "coin")}
        env = laid_out(treasure_hunt.TreasureHunt, {"hunter": (0, 0), "treasures": treasures})
        assert env.render().startswith("@ g . . . . . .\nc .")
        results = [env.step({"move": move})[1:3] for move in (UP, RIGHT, LEFT, LEFT, DOWN)]
        assert results == [(0, False), (3, False), (0, False), (0, False), (1, True)]

    def test_running_out_of_steps_terminates(self):
        treasures = {(7, 7): treasure_hunt.Treasure(7, 7, "gem")}
        env = laid_out(treasure_hunt.TreasureHunt, {"hunter": (0, 0), "treasures": treasures, "steps_left": 1})
        assert env.step({"move": UP})[1:] == (0, True, False, {"missed": 1})


class TestBestOfMany:
    @pytest.mark.parametrize("options", [{}, {"num_candidates": 2, "num_picks": 1}, {"num_candidates": 500}])
    def test_the_scripted_policy_reaches_the_optimal_return_of_one(self, options):
        env = BestOfMany(**options)
        for seed in range(5):
            (observation, _), rewards, terminated = env.reset(seed=seed), [], False
            while not terminated:
                observation, reward, terminated, *_ = env.step(env.scripted_policy(observation))
                rewards.append(reward)
            assert (len(rewards), sum(rewards)) == (env.num_picks, pytest.approx(1))

    def test_the_rewards_of_all_candidates_cancel_out(self):
        env, rewards = BestOfMany(), []
        for row in range(32):
            env.reset(seed=0)
            rewards.append(env.step({"pick": row})[1])
            assert env.last_ids["candidate"] == tuple(id for id in range(32) if id != row)
        assert sum(rewards) == pytest.approx(0, abs=1e-6)
        assert sum(sorted(rewards)[-8:]) == pytest.approx(1)

    def test_a_row_that_is_not_there_wastes_the_pick(self):
        env = BestOfMany(num_picks=2)
        env.reset(seed=0)
        env.step({"pick": 0})
        observation, *result = env.step({"pick": 31})
        assert (len(observation["candidate"]), result) == (31, [0, True, False, {"illegal_actions": {"pick": [None]}}])


class TestCourier:
    LOAD = 4

    def town(self, tags):
        terrain = np.array([[0, COBBLES, 0], [0, WALL, 0], [0, 0, 0]])
        parcels = {5: Parcel(0, 0, set(), "A"), 6: Parcel(0, 0, tags, "C")}
        houses = {"A": (0, 2), "B": (2, 2), "C": (2, 0)}
        return laid_out(Courier, {"terrain": terrain, "houses": houses, "courier": (0, 0), "parcels": parcels}, size=3)

    @pytest.mark.parametrize(
        ("tags", "way", "pay"),
        [
            (set(), [RIGHT, RIGHT], 1),
            ({"express"}, [RIGHT, RIGHT], 2),
            ({"fragile"}, [RIGHT, RIGHT], 0.5),
            ({"fragile"}, [DOWN, DOWN, RIGHT, RIGHT, UP, UP], 1),
        ],
    )
    def test_a_parcel_pays_by_its_tags_and_only_at_its_own_house(self, tags, way, pay):
        env = self.town(tags)
        observation, *_ = env.step({"order": self.LOAD, "take": 1})
        assert (observation["courier_carrying"].tolist(), observation["parcel_address"].tolist()) == ([1], [0, 2])
        assert [env.step({"order": move, "take": 0})[1] for move in way] == [0] * (len(way) - 1) + [pay]
        assert (env.carrying, list(env.parcels)) == (None, [5])

    def test_the_masks_rule_out_walls_the_edge_and_a_second_parcel(self):
        env = self.town(set())
        assert env.last_time_step.observation["order_mask"].tolist() == [False, True, False, True, True]
        assert not env.step({"order": self.LOAD, "take": 1})[0]["take_mask"].any()
        observation, *_ = env.step({"order": RIGHT, "take": 0})
        assert observation["order_mask"].tolist() == [False, False, True, True, False]
        assert env.render() == "a @ C\n. # .\nA . B"

    def test_the_scripted_policy_delivers_everything(self):
        env = Courier()
        for seed in range(10):
            (observation, _), ending = env.reset(seed=seed), [False]
            while not any(ending):
                observation, _, *ending, _ = env.step(env.scripted_policy(observation))
            assert ending == [True, False]
