import contextlib
import functools

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.recording.helpers import SNAKE, Counter, assert_episode, assert_identical, assert_item, play, record

pytestmark = pytest.mark.filterwarnings("error")


def make_spec(labels=("ant", "bee"), **entities):
    unit = es.Entity(
        es.Scalar("x", 0, 9),
        es.Categorical("kind", list(labels)),
        es.Categorical("item", 50_000, encoding="index"),
        max_count=4,
    )
    actions = {
        "move": es.Choice(["up", "down"], actors="unit", masked=True),
        "aim": es.Select(actors="unit", targets=["unit"], optional=True),
        "push": es.Continuous(2, -1.0, 1.0, actors="unit"),
        "pause": es.Choice(2),
    }
    return es.Spec({"unit": unit, **entities}, globals=["time"], actions=actions)


class Hive(es.EntityEnv):
    """Between 0 and 3 units with ids, for 5 steps."""

    def __init__(self, spec=None, **reward_options):
        super().__init__(spec or make_spec())
        self.reward_options = reward_options

    def begin(self, options):
        self.time = 0
        return es.restart(self.observe(), **self.reward_options)

    def act(self, actions):
        self.time += 1
        make = es.transition if self.time < 5 else es.truncation
        return make(0.1, self.observe(), 0.5, info={"time": self.time}, **self.reward_options)

    def observe(self):
        count = self.time % 4
        rows = es.Rows([(n, "bee", 49_999 - n) for n in range(count)], ids=["queen", 7, 8][:count])
        extra = {"mark": [()] * count} if "mark" in self.entity_spec.entities else {}
        return {"unit": rows, "global": [self.time], "move_mask": [[True, True]] * count, **extra}


FORMS = {"ragged": lambda env: env, "padded": es.PadEntities, "flat": es.FlattenEntities}


@pytest.mark.parametrize("checked_again", [False, True])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "make",
    [lambda: gym.make(SNAKE), Hive, lambda: Hive(make_spec(mark=es.Entity(max_count=3)))],
    ids=["snake", "hive", "no features"],
)
def test_every_form_reads_back(tmp_path, make, form, checked_again):
    env = FORMS[form](make())
    wrapped = gym.wrappers.TransformObservation(env, lambda seen: seen, None) if checked_again else env
    data, played = record(wrapped, tmp_path, 4, ids=True)
    assert (data.form, data.entity_spec) == (form, env.unwrapped.entity_spec)
    assert (data.observation_space, data.action_space) == (env.observation_space, env.action_space)
    for episode, expected in zip(data, played, strict=True):
        assert_episode(episode, expected)


def test_typed_rewards_discounts_and_ids_are_kept(tmp_path):
    (episode,) = record(Hive(dtype=np.float16), tmp_path / "a")[0]
    assert_identical((episode.rewards, episode.discounts), (np.full(5, 0.1, "f2"), np.full(5, 0.5, "f2")))
    assert_identical(list(episode.ids), [{"unit": ("queen", 7, 8)[: step % 4]} for step in range(6)])
    assert list(record(Hive(), tmp_path / "b", ids=False)[0][0].ids) == [{}] * 6
    (episode,) = record(Hive(shape=2), tmp_path / "c")[0]
    assert episode.rewards.shape == episode.discounts.shape == (5, 2)
    (episode,) = record(gym.wrappers.TransformReward(Hive(), lambda reward: 0.1), tmp_path / "d")[0]
    assert_identical(episode.rewards, np.full(5, 0.1))


def test_a_filter_publishes_its_own_spec(tmp_path):
    env = es.FilterEntities(gym.make(SNAKE), {"head": ["x"]})
    data, played = record(env, tmp_path)
    assert data.entity_spec == env.entity_spec != env.unwrapped.entity_spec
    assert_episode(data[0], played[0])


def test_a_spec_that_does_not_match_the_outermost_space_is_not_trusted(tmp_path):
    space = gym.spaces.Box(0, 9, (1,))
    data, played = record(gym.wrappers.TransformObservation(Hive(), lambda seen: seen["global"], space), tmp_path)
    assert (data.entity_spec, data.observation_space, data[0].ids[1]) == (None, space, {})
    assert_episode(data[0], played[0])


@pytest.mark.parametrize("form", ["ragged", "padded"])
def test_what_a_wrapper_spoils_is_refused_by_the_spec(tmp_path, form):
    def spoil(observation):
        if observation["global"] == 3:
            observation["unit"][2, 1] = 1  # both an ant and a bee
        return observation

    env = gym.wrappers.TransformObservation(FORMS[form](Hive()), spoil, None)
    with pytest.raises(es.RecordingError, match=r"step 3: unit\[2\].kind"):
        record(env, tmp_path, ids=False)
    assert es.open_dataset(tmp_path).lengths.tolist() == [2]


def test_an_entity_env_that_claims_another_form_is_refused(tmp_path):
    env = Hive()
    env.observation_space = es.observation_space(env.entity_spec, padded=True)
    with pytest.raises(es.RecordingError, match=r"step 0: observation\['unit_mask'\] is missing"):
        record(env, tmp_path)


def test_a_writer_needs_only_the_spec(tmp_path):
    spec = es.Spec({"food": es.Entity("x", max_count=2)})
    batch = spec.compile().encode_batch([{"food": [(1,)]}, {}, {"food": [(2,), (3,)]}])
    with es.Writer(tmp_path, entity_spec=spec) as writer:
        writer.add_episode(batch, {}, [0, 1], terminated=True)
        episode = writer.begin({"food": np.float64([[1]])})
        episode.step({}, {"food": []}, 0)
        episode.step({}, {"food": np.zeros((3, 1), np.float32)}, 0)
        with pytest.raises(es.RecordingError, match="step 2: food"):
            episode.close()
    data = es.open_dataset(tmp_path)
    assert_identical(data[0].observations, batch)
    assert_identical(list(data[1].observations["food"]), list(batch["food"][:2]))
    with pytest.raises(es.RecordingError, match="not the ragged, padded or flat space"):
        es.Writer(tmp_path, gym.spaces.Discrete(2), entity_spec=spec)


def test_an_entity_that_is_absent_for_a_whole_episode_keeps_its_width(tmp_path):
    with es.Recorder(gym.make(SNAKE), tmp_path) as env:
        play(env, 0, limit=1, policy=lambda _: {"move": [0, 0]})
    body = es.open_dataset(tmp_path)[0].observations["body"]
    assert (body.values.shape, body.dtype, len(body)) == ((0, 4), np.float32, 2)


def test_a_refused_action_leaves_the_episode_going(tmp_path):
    with es.Recorder(gym.make(SNAKE), tmp_path) as env:
        env.reset(seed=0)
        for bad in ({"move": [9, 9]}, {"mvoe": [0, 0]}):
            with pytest.raises(es.ActionError):
                env.step(bad)
        env.step({"move": np.int8([1, 2])})
    assert_identical(es.open_dataset(tmp_path)[0].actions["move"].values, np.int64([1, 2]))


def test_samples_can_be_padded(tmp_path):
    data, played = record(Hive(), tmp_path, 3)
    batch, encoder = data.sample(30, 0, padded=True), data.entity_spec.compile()
    for row, (number, step) in enumerate(zip(batch.episodes, batch.steps, strict=True)):
        assert_item(batch.observations, row, encoder.pad(played[number].observations[step]))
        assert_item(batch.next_observations, row, encoder.pad(played[number].observations[step + 1]))
        push = played[number].actions[step]["push"]
        assert batch.actions["push"][row].tolist() == push.tolist() + [[0, 0]] * (4 - len(push))
    assert data.sample_windows(2, 3, padded=True).observations["unit"].shape == (2, 3, 4, 3)
    assert len(data.sample_windows(2, 3).observations["unit"]) == 6


def test_specs_that_differ_only_in_label_order_do_not_share_a_folder(tmp_path):
    record(Hive(), tmp_path / "a")
    other = Hive(make_spec(["bee", "ant"]))
    difference = r"second, .*labels'\]\[0\] is 'bee' instead of 'ant'"
    with pytest.raises(es.RecordingError, match=difference):
        es.Recorder(other, tmp_path / "a")
    assert len(list((tmp_path / "a").iterdir())) == 1
    record(other, tmp_path / "b")
    next((tmp_path / "b").iterdir()).rename(tmp_path / "a" / "z.esrec")
    with pytest.raises(es.RecordingError, match=difference):
        es.open_dataset(tmp_path / "a")


class Reversed(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        for key in ("unit", "unit_item"):
            observation[key][:] = observation[key][::-1]
        return observation, *rest


def test_ids_are_not_stored_beside_rows_that_a_wrapper_may_have_moved(tmp_path):
    with pytest.warns(UserWarning, match="rows changed on their way through Reversed") as caught:
        data, played = record(Reversed(Hive()), tmp_path / "moved", 2)
    assert (len(caught), list(data[1].ids)) == (1, [{}] * 6)
    assert_episode(data[1], played[1])
    with pytest.warns(UserWarning, match="rows changed on their way through Reversed"):
        data, _ = record(es.FilterEntities(Reversed(Hive()), ["unit"]), tmp_path / "filtered")
    assert list(data[0].ids)[2:] == [{}] * 4  # from the first step that has two rows to swap
    assert record(es.FilterEntities(Hive(), ["unit"]), tmp_path / "ours")[0][0].ids[2] == {"unit": ("queen", 7)}
    assert record(Reversed(Hive()), tmp_path / "vouched", ids=True)[0][0].ids[2] == {"unit": ("queen", 7)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [lambda env: env, es.PadEntities, es.FlattenEntities])
def test_ids_pass_through_any_wrapper_that_leaves_the_rows_alone(tmp_path, form):
    env = gym.wrappers.TransformObservation(form(Hive()), lambda seen: seen, None)
    assert list(record(env, tmp_path / "wrapped")[0][0].ids) == list(record(Hive(), tmp_path / "bare")[0][0].ids)


@pytest.mark.filterwarnings("error")
def test_ids_pass_through_a_vector_wrapper_that_leaves_the_rows_alone(tmp_path):
    class Logged(gym.vector.VectorWrapper):
        def step(self, actions):
            return self.env.step(actions)

    with es.VectorRecorder(
        Logged(es.EntityVectorEnv(Hive, 2, autoreset_mode="SameStep")), tmp_path / "wrapped"
    ) as envs:
        envs.reset(seed=0)
        for _ in range(5):
            envs.step(envs.action_space.sample())
    assert list(es.open_dataset(tmp_path / "wrapped")[0].ids) == list(record(Hive(), tmp_path / "bare")[0][0].ids)


def test_a_subclass_of_our_wrapper_is_checked_like_any_other(tmp_path):
    class Doubled(es.FilterEntities):
        def observation(self, observation):
            filtered = super().observation(observation)
            return filtered | {"global": filtered["global"].astype(np.float64)}

    data, _ = record(Doubled(Hive(), ["unit", "global"]), tmp_path, ids=False)
    assert_identical(data[0].observations["global"], np.arange(6, dtype=np.float32)[:, None])


def changing_step(change):
    @functools.wraps(es.EntityEnv.step)
    def step(self, action):
        observation, *rest = es.EntityEnv.step(self, action)
        return observation | {"unit": change(observation["unit"])}, *rest

    return step


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    ("change", "message"),
    [(np.float64, None), (np.ravel, "has shape"), (lambda rows: rows + np.float32([99, 0, 0]), r"unit\[0\].x")],
    ids=["dtype", "shape", "range"],
)
def test_a_step_that_passes_for_our_own_is_checked(tmp_path, when, change, message):
    class Patched(Hive):
        pass

    if when == "before":
        Patched.step = changing_step(change)
    with es.Recorder(Patched(), tmp_path, ids=False) as env:
        Patched.step = changing_step(change)
        with pytest.raises(es.RecordingError, match=message) if message else contextlib.nullcontext():
            play(env)
    expected = [] if message else [[[0, 0, 1], [1, 0, 1]]]
    assert [episode.observations["unit"][2].tolist() for episode in es.open_dataset(tmp_path)] == expected


def test_stacked_frames_of_ragged_rows_read_back(tmp_path):
    data, (played,) = record(gym.wrappers.FrameStackObservation(Hive(), 3, padding_type="reset"), tmp_path)
    assert_identical(data[0].observations["unit"], [tuple(each["unit"]) for each in played.observations])
    assert_identical(data[0].observations["global"], np.array([each["global"] for each in played.observations]))


@pytest.mark.parametrize("encoded_by", ["env", "wrapper"])
def test_an_action_error_from_inside_the_game_closes_the_episode(tmp_path, encoded_by):
    def info(step):
        if step == 2:
            raise es.ActionError("too late")
        return {}

    class Late(gym.Wrapper):
        def step(self, action):
            result = self.env.step(action)
            info(result[4]["time"])
            return result

    spec = es.Spec({}, globals=["time"], actions={"pause": es.Choice(2)})
    wrapped = es.EncodeEntities(Counter(5, info), spec, lambda seen: {"global": seen[1:]}, lambda actions: 0)
    with es.Recorder(Late(Hive()) if encoded_by == "env" else wrapped, tmp_path) as env:
        env.reset()
        for step in range(1, 6):
            with pytest.raises(es.ActionError, match="pause"):  # refused before the move, which costs nothing
                env.step(env.action_space.sample() | {"pause": 7})
            with pytest.raises(es.ActionError, match="too late") if step == 2 else contextlib.nullcontext():
                env.step(env.action_space.sample())
    assert [each.observations["global"][:, 0].tolist() for each in es.open_dataset(tmp_path)] == [[0, 1], [3, 4, 5]]


def test_a_wrapper_that_ends_the_episode_overrules_the_discount(tmp_path):
    class Lives(gym.Wrapper):
        def step(self, action):
            observation, reward, _, truncated, info = self.env.step(action)
            return observation, reward, info["time"] == 3, truncated, info

    assert record(Lives(Hive()), tmp_path, ids=False)[0][0].discounts.tolist() == [0.5, 0.5, 0]


SQUAD = es.Spec({"unit": es.Entity("x", max_count=3)}, actions={"move": es.Choice(2, actors="unit")})
SQUADS = [{"unit": [(0,)] * count} for count in (1, 2, 0, 3)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"moves": [[1], [0], []]}, r"step 2: action\['move'\] has 1 entries: expected 2 .*each unit"),
        ({"moves": [[1], [0, 1], [0, 0, 0]]}, r"step 3: action\['move'\] has 3 entries: expected 0"),
        ({"ids": [{"unit": "a"}, {"unit": "ab"}, {"unit": [7]}, {}]}, r"step 2: ids\['unit'\] = \[7\]: expected 0"),
        ({"ids": [{}, {"unit": 5}, {}, {}]}, r"step 1: ids\['unit'\] = 5: expected 2 ids"),
        ({"ids": [{}, {}, np.arange(2), {}]}, r"step 2: ids = .*expected a dict"),
    ],
)
def test_a_writer_holds_actions_and_ids_to_the_rows(tmp_path, changes, message):
    actions = [{"move": move} for move in changes.get("moves", [[1], [0, 1], []])]
    with es.Writer(tmp_path, entity_spec=SQUAD) as writer, pytest.raises(es.RecordingError, match=message):
        writer.add_episode(SQUAD.compile().encode_batch(SQUADS), actions, [0] * 3, ids=changes.get("ids"))
    assert es.open_dataset(tmp_path).total_steps == 0


def test_padded_actions_are_checked_in_used_slots_only(tmp_path):
    observations = SQUAD.compile().pad(SQUAD.compile().encode_batch(SQUADS))
    actions = np.array([[1, -1, -1], [0, 1, 9], [5, 5, 5]])
    with es.Writer(tmp_path, es.observation_space(SQUAD, padded=True), entity_spec=SQUAD) as writer:
        writer.add_episode(observations, actions, [0] * 3)
        with pytest.raises(es.RecordingError, match="step 2: action holds 9"):
            writer.add_episode(observations, actions[:, [0, 2, 1]], [0] * 3)
    assert_identical(es.open_dataset(tmp_path)[0].actions, actions)
