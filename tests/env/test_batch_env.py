"""A `BatchEnv` looks to its user, and to its game, as an `EntityVectorEnv` of the same game does."""

import copy
import pickle
from functools import lru_cache, partial

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.encoding.columns import EVERY_KIND, as_columns, random_batch

SIZE = 4
SCENES = random_batch(EVERY_KIND, 23, np.random.default_rng(0))
SNAKES = "entityspec_envs:MultiSnakeBatch-v0"


def make_id(row):
    return 50 - 7 * row


def scene_of(game, episode, step):
    return (5 * game + 3 * episode + step) % 23


@lru_cache
def raw_scene(scene):
    raw = EVERY_KIND.compile().decode(es.tree.take(SCENES, scene))
    for name, feature in ("unit", "holding"), ("tower", "aim"):
        raw[name][feature] = [None if row is None else make_id(row) for row in raw[name][feature].tolist()]
    raw["global"]["leader"] = None if raw["global"]["leader"] is None else make_id(raw["global"]["leader"])
    ids = {name: map(make_id, range(SCENES[name].lengths[scene])) for name in EVERY_KIND.entities}
    return raw | {name: es.Rows(raw[name], ids[name]) for name in ids}


class OneGame(es.EntityEnv):
    """Shows fixed scenes, and logs what it is asked to do."""

    def __init__(self, game, **options):
        super().__init__(EVERY_KIND, **options)
        self.game, self.episode, self.log = game, 0, None

    def begin(self, options):
        self.episode, self.steps, self.log = self.episode + 1, 0, None
        return es.restart(self.observe(), {"scene": self.scene, "level": {"hard": True}}, shape=2)

    def observe(self):
        self.scene = scene_of(self.game, self.episode, self.steps)
        return raw_scene(self.scene)

    def act(self, actions):
        self.log = {name: [*action] for name, action in actions.items()}
        self.steps += 1
        raw = self.observe()
        info = {"scene": self.scene} | ({"word": "even"} if self.scene % 2 == 0 else {})
        if self.scene % 5 == 0:
            return es.termination([self.scene, 1], raw, info=info, shape=2)
        return (es.transition if self.scene % 7 else es.truncation)([self.scene, 1], raw, 0.5, info=info, shape=2)


class AllGames(es.BatchEnv):
    def __init__(self, num_envs, form="present", **options):
        super().__init__(EVERY_KIND, num_envs, **options)
        self.forms = dict.fromkeys(EVERY_KIND.entities, form)
        self.episode, self.steps, self.scene = np.zeros((3, num_envs), int)

    def begin(self, games, options):
        self.episode[games] += 1
        self.steps[games] = 0
        self.scene[games] = scene_of(games, self.episode[games], 0)
        return {"scene": self.scene[games], "level": {"hard": True}}

    def observe(self, games):
        return as_columns(EVERY_KIND, es.tree.take(SCENES, self.scene[games]), self.np_random, self.forms, make_id)[0]

    def act(self, actions):
        self.actions = actions
        self.steps += 1
        self.scene[:] = scene_of(np.arange(self.num_envs), self.episode, self.steps)
        info = {"scene": self.scene, "word": "even", "_word": self.scene % 2 == 0}
        reward = np.column_stack([self.scene, np.ones(self.num_envs)])
        return es.BatchStep(reward, self.scene % 5 == 0, self.scene % 7 == 0, 0.5, info)

    def log(self, game):
        """One game's actions, as iterating gives them to `OneGame`."""
        log = {}
        for name, action in self.actions.items():
            declared, rows = EVERY_KIND.actions[name], np.flatnonzero(action.games == game)
            actors, values = (
                action.actors[rows].tolist() if declared.actors else [None] * len(rows),
                action.values[rows],
            )
            if isinstance(declared.actors, tuple):
                actors = [(declared.actors[action.actor_types[row]], action.actors[row].item()) for row in rows]
            if isinstance(declared, es.Select):
                pairs = zip(action.target_types[rows].tolist(), action.targets[rows].tolist(), strict=True)
                values = [None if (kind, id) == (-1, -1) else (declared.targets[kind], id) for kind, id in pairs]
            elif isinstance(declared, es.Choice):
                values = [declared.choices.labels[value] for value in values]
            log[name] = [*zip(actors, values, strict=True)]
        return log


def pair(form="present", on_illegal="ignore", **options):
    singles = es.EntityVectorEnv([partial(OneGame, game, on_illegal=on_illegal) for game in range(SIZE)], **options)
    return AllGames(SIZE, form, on_illegal=on_illegal, **options), singles


def assert_same(actual, expected):
    assert es.tree.difference(actual, expected) is None


def careless_actions(envs, rng):
    """Legal actions, of which some are changed to anything within bounds."""
    actions = envs.action_space.sample()
    for name, action in EVERY_KIND.layout.actions.items():
        values = getattr(actions[name], "values", actions[name])
        changed = rng.random(values.shape[: values.ndim - len(action.shape)]) < 0.3
        values[changed] = action.sample(changed.sum(), rng) * (3 if name == "thrust" else 1)
    return actions


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("form", "padded"), [("present", False), ("lengths", False), ("present", True)])
def test_it_plays_as_the_same_games_do_one_by_one(mode, form, padded):
    ours, singles = both = pair(form, autoreset_mode=mode, padded=padded, max_episode_steps=3)
    assert (ours.observation_space, ours.action_space) == (singles.observation_space, singles.action_space)
    assert_same(*(envs.reset(seed=0) for envs in both))
    ours.action_space.seed(0)
    rng, keys = np.random.default_rng(0), set()
    for step in range(25):
        actions = careless_actions(ours, rng)
        result, expected = (envs.step(actions) for envs in both)
        assert_same(result, expected)
        assert_same(ours.last_time_step, singles.last_time_step)
        assert_same((ours.last_infos, ours.last_ids), (singles.last_infos, singles.last_ids))
        assert_same(ours.final_steps, singles.final_steps)
        for game, log in enumerate(singles.get_attr("log")):
            assert_same(log and ours.log(game), log)
        if padded:
            assert_same(ours.action_masks(), singles.action_masks())
        if mode == "Disabled" or step % 7 == 6:
            options = {"reset_mask": (result[2] | result[3]) if mode == "Disabled" else rng.random(SIZE) < 0.5}
            assert_same(*(envs.reset(options=options) for envs in both))
            assert_same(ours.last_time_step, singles.last_time_step)
        keys.update(result[4])
    assert {"illegal_actions", "word"} <= keys


def with_item(actions, name, env, item):
    return actions | {name: [item if number == env else each for number, each in enumerate(actions[name])]}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda actions: actions | {"shop": np.where([0, 0, 1, 0], 3, actions["shop"])},
        lambda actions: actions | {"shop": np.where([0, 1, 0, 0], 0.5, actions["shop"])},
        lambda actions: actions | {"wind": np.array([[0], [0], [np.nan], [0]])},
        lambda actions: actions | {"wind": np.zeros((SIZE, 2))},
        lambda actions: actions | {"shop": np.zeros(SIZE + 1, int)},
        lambda actions: actions | {"shop": np.asarray(SCENES["shop_mask"][[3, 8, 13, 18]]).argmin(1)},
        lambda actions: with_item(actions, "order", 2, [0] * 9),
        lambda actions: {"order": actions["order"]},
    ],
)
def test_a_bad_action_gets_the_same_message_and_moves_nothing(spoil):
    messages = set()
    for envs in pair(on_illegal="raise"):
        envs.reset(seed=0)
        envs.action_space.seed(0)
        actions = envs.action_space.sample()
        with pytest.raises(es.ActionError) as caught:
            envs.step(spoil(actions))
        messages.add(str(caught.value))
        assert envs.step(actions)[4]["scene"].tolist() == [4, 9, 14, 19]
    assert len(messages) == 1


class Walk(es.BatchEnv):
    """Two walkers in three slots. `result` replaces parts of the step."""

    def __init__(self, num_envs, **options):
        actions = {"go": es.Choice(3, actors="walker"), "greet": es.Select(actors="walker", targets="walker")}
        super().__init__(es.Spec({"walker": es.Entity("x", max_count=3)}, actions=actions), num_envs, **options)
        self.x, self.result = np.zeros((num_envs, 3)), {}
        self.present = np.tile([True, False, True], (num_envs, 1))

    def begin(self, games, options):
        self.x[games] = options.pop("starts", [0]).pop()

    def act(self, actions):
        self.greeted = actions["greet"].by_slot(-1, actions["greet"].targets)
        self.x += actions["go"].by_slot(0)
        return es.BatchStep(**{"reward": 1, "terminated": self.x[:, 0] >= 2} | self.result)

    def observe(self, games):
        return {"walker": es.Rows({"x": self.x[games]}, present=self.present[games])}


def walk(envs, go=((1, 2), (0, 0))):
    return envs.step({"go": go, "greet": np.array([[1, 0], [0, 0]])})


@pytest.mark.parametrize("form", [list, np.array, es.Ragged.from_arrays, partial(np.array, dtype=np.float32)])
def test_actions_reach_their_slots_in_any_form(form):
    envs = Walk(2)
    envs.reset()
    walk(envs, form([[1, 2], [0, 1]]))
    assert (envs.x.tolist(), envs.greeted.tolist()) == ([[1, 0, 2], [0, 0, 1]], [[2, -1, 0], [0, -1, 0]])


@pytest.mark.parametrize("rubbish", [np.array([[9, -1], [1, 1]]), [None, [1, 1]]])
def test_nothing_given_for_an_ended_game_or_by_it_counts(rubbish):
    envs = Walk(2)
    envs.reset()
    assert walk(envs, [[2, 0], [0, 0]])[2].tolist() == [True, False]
    envs.result = {"reward": np.array([np.nan, 3]), "info": {"a": np.array([1, 2])}}
    batch, rewards, terminated, _, info = walk(envs, rubbish)
    assert (batch["walker"].values.ravel().tolist(), rewards.tolist()) == ([0, 0, 1, 1], [0, 3])
    assert (terminated.tolist(), info["_a"].tolist()) == ([False, False], [False, True])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"reward": np.array([0, np.inf])}, "env 1: reward = inf"),
        ({"reward": np.array([0, 0.5]), "dtype": np.int8}, "env 1: reward = 0.5"),
        ({"reward": np.zeros(3)}, r"reward has shape \(3,\): expected \(2,\)"),
        ({"reward": np.zeros((2, 2))}, r"rewards differ in shape: \(\) and \(2,\)"),
        ({"discount": np.array([2, 1])}, "env 0: discount = 2"),
        ({"terminated": np.array([0, 2])}, "terminated = .*expected 2 bools"),
        ({"truncated": np.zeros((2, 1), bool)}, "(?s)truncated = .*expected 2 bools"),
        ({"info": {"a": {"b": np.zeros(3)}}}, r"info\['a'\]\['b'\] = .*expected 2 values"),
        ({"info": [1]}, "expected a dict of columns"),
    ],
)
def test_a_bad_result_is_named_and_needs_a_reset(result, message):
    envs = Walk(2)
    envs.reset()
    walk(envs, [[0, 0], [0, 0]])
    envs.result = result
    with pytest.raises(es.EncodeError, match=message):
        walk(envs)
    with pytest.raises(gym.error.ResetNeeded):
        walk(envs)


def test_a_bad_final_observation_names_its_own_env_and_slot():
    envs = Walk(2, autoreset_mode="SameStep")
    envs.reset()
    envs.x[1] = 5, 0, np.nan
    with pytest.raises(es.EncodeError, match=r"^env 1: walker\[2\].x = nan"):
        walk(envs)


def test_an_absent_target_is_illegal_and_having_none_is_an_error():
    class Lonely(Walk):
        def __init__(self, num_envs):
            actions = {"go": es.Choice(3, actors="walker"), "greet": es.Select(actors="walker", targets="ghost")}
            entities = {"walker": es.Entity("x"), "ghost": es.Entity(max_count=3)}
            es.BatchEnv.__init__(self, es.Spec(entities, actions=actions), num_envs)

    envs = Walk(2)
    envs.reset()
    info = envs.step({"go": np.zeros((2, 2)), "greet": np.array([[1, 0], [0, 2]])})[4]
    assert (info["illegal_actions"]["greet"].tolist(), envs.greeted[1].tolist()) == ([None, [2]], [0, -1, -1])
    lonely = Lonely(2)
    lonely.x, lonely.present = envs.x, envs.present
    lonely.reset()
    with pytest.raises(es.ActionError, match=r"^env 0: walker\[0\] has no legal target"):
        walk(lonely)


def test_options_are_copied_and_rewards_keep_their_dtype():
    envs, options = Walk(2), {"starts": [1]}
    assert envs.reset(options=options)[0]["walker"].values.ravel().tolist() == [1] * 4
    envs.result = {"dtype": np.int8, "discount_dtype": np.float16}
    assert (walk(envs)[1].dtype, envs.last_time_step.discount.dtype, options) == (np.int8, np.float16, {"starts": [1]})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_seed_or_a_copy_plays_the_same(clone):
    def play(envs):
        envs.action_space.seed(0)
        return [envs.step(envs.action_space.sample()) for _ in range(10)]

    first, second = (gym.make_vec(SNAKES, 8, autoreset_mode="SameStep") for _ in range(2))
    assert_same(first.reset(seed=3), second.reset(seed=3))
    assert_same(play(first), play(second))
    assert_same(play(clone(first)), play(second))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_gymnasiums_wrappers_take_it(mode):
    pytest.importorskip("gymnasium", "1.2.2")  # before that, DictInfoToList fails on RecordEpisodeStatistics
    envs, vector = gym.make_vec(SNAKES, 8, padded=True, autoreset_mode=mode, max_episode_steps=2), gym.wrappers.vector
    envs = vector.FlattenObservation(envs) if mode == "NextStep" else envs
    envs = vector.DictInfoToList(vector.RecordEpisodeStatistics(vector.NormalizeReward(envs)))
    assert envs.reset(seed=0)[0] in envs.observation_space
    infos = [info for _ in range(2) for info in envs.step(envs.action_space.sample())[4] if "episode" in info]
    assert len(infos) >= 8
    assert mode == "NextStep" or all(info["final_obs"] in envs.single_observation_space for info in infos)


def test_make_points_to_make_vec():
    with pytest.raises(es.SpecError, match="make_vec"):
        gym.make(SNAKES)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_it_is_recorded_as_the_same_games_are(mode, tmp_path):
    recordings = []
    for number, bare in enumerate(pair(autoreset_mode=mode)):
        with es.VectorRecorder(bare, tmp_path / str(number)) as envs:
            envs.reset()
            envs.action_space.seed(0)
            rng = np.random.default_rng(0)
            for step in range(12):
                envs.step(careless_actions(envs, rng))
                if step == 5:
                    envs.reset(options={"reset_mask": np.arange(SIZE) == 1})
        fields = "observations", "actions", "rewards", "discounts", "terminated", "truncated"
        data = es.open_dataset(tmp_path / str(number))
        recordings.append([([getattr(each, name) for name in fields], [*each.infos], [*each.ids]) for each in data])
    assert_same(*recordings)


class Herd(es.BatchEnv):
    """Always shows the columns `raw`."""

    def __init__(self, raw):
        entities = dict.fromkeys(("cow", "calf"), es.Entity(max_count=2))
        super().__init__(es.Spec(entities, actions={"go": es.Choice(2, actors=tuple(entities))}), 1)
        self.raw = raw

    def begin(self, games, options):
        pass

    def act(self, actions):
        self.go = actions["go"]
        return es.BatchStep(0, False)

    def observe(self, games):
        return self.raw


@pytest.mark.parametrize("cows", [{}, {"cow": es.Rows({}, np.array([]), lengths=[0])}])
def test_an_entity_with_no_rows_changes_neither_the_ids_nor_the_slots_of_others(cows):
    envs = Herd(cows | {"calf": es.Rows({}, [7], lengths=[1])})
    envs.reset()
    envs.step({"go": [[1]]})
    assert_same(envs.go.actors, np.array([7]))
    for fill in -1, 0.5, np.nan, None:
        assert_same(envs.go.by_slot(fill), np.array([[fill, fill, 1, fill]]))
