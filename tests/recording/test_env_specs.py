import types
from typing import Literal

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.collect import collect
from entityspec.recording.format import env_specs
from tests.recording.helpers import SNAKE, Counter, only_file, record


def test_the_env_can_be_made_again_with_its_keywords_and_wrappers(tmp_path):
    env = gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1", g=3.0, max_episode_steps=4), 2)
    data, (played,) = record(env, tmp_path)
    spec = data[0].env_spec
    assert (spec["id"], spec["kwargs"], spec["max_episode_steps"]) == ("Pendulum-v1", {"g": 3.0}, 4)
    assert spec["versions"]["gymnasium"] == gym.__version__
    again = data.save(tmp_path / "copy").make_env()
    again.reset(seed=0)
    assert np.array_equal([again.step(action)[0] for action in played.actions], played.observations[1:])


def test_a_vector_env_gives_the_spec_of_one_env(tmp_path):
    es.VectorRecorder(gym.make_vec(SNAKE, 2, padded=True, autoreset_mode="SameStep"), tmp_path).close()
    data = es.open_dataset(tmp_path)
    assert data.make_env().observation_space == data.observation_space


@pytest.mark.parametrize(
    "keywords",
    [
        *({name: "hunter2"} for name in ("token", "HF_TOKEN", "apiKey", "db_password", "client_secret", "auth")),
        {"server": {"user": "me", "passwd": "hunter2"}},
        {"url": "postgres://me:hunter2@host/db"},
        *({"url": url} for url in (b"ftp://me:hunter2@host", np.array(["a://hunter2@host"]), "/?X-Credential=hunter2")),
        *({"args": args} for args in (["--password", "hunter2"], "--token=hunter2", ["HF_TOKEN=hunter2"])),
        *({"config": text} for text in ("host=x password=hunter2", '{"api_key": "hunter2"}', "Cookie: hunter2")),
        {"headers": [("Authorization", "Bearer hunter2")]},
        {"WANDB_KEY": "hunter2" * 4},
        {"callback": print},
        {"level": "hunter2", "levels": ["hunter2"], "weights": {"hunter2": 1.0}, "blob": b"hunter2"},
        {"pin": 1234, "key": np.arange(16, dtype=np.uint8), "login": {"password": 123456}},
    ],
)
def test_secret_keywords_and_objects_are_never_stored(tmp_path, keywords):
    spec = gym.envs.registration.EnvSpec("Secret-v0", "some.module:Env", kwargs={"max_tokens": 5, **keywords})
    data, _ = record(Counter(), tmp_path, env_spec=spec)
    assert (data.env_spec["kwargs"], data.env_spec["omitted"]) == ({"max_tokens": 5}, list(keywords))
    assert "hunter2" not in repr(data.env_spec)
    with pytest.raises(es.RecordingError, match="give them to make_env"):
        data.make_env()


class Maze(Counter):
    def __init__(self, floor="stone", light: Literal["day", "night"] = "day", token="hunter2", **others):
        super().__init__()
        self.given = {"floor": floor, "light": light, **others}


@pytest.fixture
def maze():
    keywords = {"walls": "brick", "server": "db://me:hunter2@localhost", "token": "hunter2"}
    gym.register("Maze-v0", f"{__name__}:Maze", kwargs=keywords, disable_env_checker=True)
    gym.register("IceMaze-v0", f"{__name__}:Maze", kwargs={"walls": "ice"}, disable_env_checker=True)
    yield
    del gym.registry["Maze-v0"], gym.registry["IceMaze-v0"]


def test_numbers_and_public_text_are_kept(tmp_path, maze):
    safe = {"has_key": True, "password": None, "num_keys": 3, "sizes": [(2, 0.5)], "render_mode": None}
    safe |= {"floor": "stone", "light": "night", "walls": "ice"}
    described = record(gym.make("Maze-v0", **safe, name="mine"), tmp_path)[0].env_spec
    assert (described["kwargs"], described["omitted"]) == (safe, ["server", "token", "name"])


def test_other_keywords_are_kept_by_name_or_given_again(tmp_path, maze):
    env = gym.wrappers.FrameStackObservation(gym.make("IceMaze-v0", floor="moss"), 2, padding_type="zero")
    data, _ = record(env, tmp_path / "default")
    assert data.env_spec["omitted"] == ["floor", "FrameStackObservation.padding_type"]
    with pytest.raises(es.RecordingError, match=r"give them to make_env.*keep_keywords="):
        data.make_env()
    named, _ = record(env, tmp_path / "named", keep_keywords=data.env_spec["omitted"])
    for again in (named.make_env(), data.make_env(floor="moss", **{"FrameStackObservation.padding_type": "zero"})):
        assert (again.unwrapped.given["floor"], again.padding_type) == ("moss", "zero")


def test_collect_keeps_what_is_public_or_named(tmp_path, maze):
    options = {"light": "night", "floor": "moss", "name": "hunter2"}
    collect("IceMaze-v0", tmp_path, 1, run="a", env_options=options, keep_keywords="floor")
    data = es.open_dataset(tmp_path)
    assert data.metadata["env_options"] == {"light": "'night'", "floor": "'moss'", "name": "<secret>"}
    assert data.env_spec["omitted"] == ["name"]
    assert collect("IceMaze-v0", tmp_path, 2, run="a", env_options=options).new.tolist() == [False, True]
    with pytest.raises(es.RecordingError, match="with env_options") as refusal:
        collect("IceMaze-v0", tmp_path, 3, run="a", env_options={"light": "day"})
    assert "moss" not in str(refusal.value)


def test_an_export_judges_the_keywords_of_earlier_files_again():
    earlier = env_specs.describe_env(gym.spec("FrozenLake-v1"))
    del earlier["named"], earlier["order_enforce"], earlier["disable_env_checker"]
    earlier["kwargs"]["oauth"] = "hunter2"
    shared = env_specs.safe_to_share(earlier)
    assert (shared["kwargs"], shared["omitted"]) == ({"map_name": "4x4"}, ["oauth"])


@pytest.mark.parametrize("env_id", [SNAKE, "CartPole-v1"])
def test_the_env_comes_back_in_the_same_wrappers(tmp_path, env_id):
    data, _ = record(gym.make(env_id), tmp_path)
    assert str(data.make_env()) == str(gym.make(env_id))
    assert data.env_spec["versions"]["entityspec"] == es.__version__


@pytest.mark.parametrize("padded", [False, True])
def test_a_batch_env_comes_back_as_one(tmp_path, padded):
    envs = gym.make_vec("entityspec_envs:MultiSnakeBatch-v0", 2, padded=padded, max_episode_steps=1, num_snakes=3)
    es.VectorRecorder(envs, tmp_path).close()
    again = es.open_dataset(tmp_path).make_env(num_envs=3)
    assert (type(again), again.single_observation_space) == (type(envs), envs.single_observation_space)
    again.reset(seed=0)
    assert np.logical_or(*again.step(again.action_space.sample())[2:4]).tolist() == [True] * 3


def test_collect_stores_no_secret_option_and_resumes(tmp_path):
    def make(**options):
        return gym.make("CartPole-v1")

    server = types.SimpleNamespace(password="hunter2")
    options = {"api_key": "hunter2", "server": server, "WANDB_KEY": "hunter2" * 4, "size": 3}
    collect(make, tmp_path, 1, run="a", env_options=options)
    assert collect(make, tmp_path, 2, run="a", env_options=options).new.tolist() == [False, True]
    stored = es.open_dataset(tmp_path).metadata["env_options"]
    assert stored == dict.fromkeys(options, "<secret>") | {"size": "3"}


def test_the_spec_can_be_left_out(tmp_path):
    data, _ = record(gym.make("CartPole-v1"), tmp_path, env_spec=False)
    assert data.env_spec is data[0].env_spec is None
    with pytest.raises(es.RecordingError, match="no single env spec"):
        data.make_env()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env_id", ["CartPole-v1", SNAKE])
def test_minari_recovers_the_env_and_the_export_names_unsealed_files(tmp_path, monkeypatch, env_id):
    minari = pytest.importorskip("minari")
    from entityspec.export.minari import export_minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    with es.Recorder(gym.make(env_id, max_episode_steps=2), tmp_path / "run") as env:
        env.reset(seed=0)
        for _ in range(2):
            env.step(env.action_space.sample())
        notes = export_minari(es.open_dataset(tmp_path / "run"), "run-v0").notes
    assert f"{only_file(tmp_path / 'run')} is unsealed" in notes[0]
    dataset = minari.load_dataset("run-v0")
    recovered = dataset.recover_environment()
    assert (recovered.observation_space, recovered.spec.max_episode_steps) == (dataset.observation_space, 2)
