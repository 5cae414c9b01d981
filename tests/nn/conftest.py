import pytest


@pytest.fixture(autouse=True)
def one_seeded_thread():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def experiences(monkeypatch):
    """Runs PPO without changing the policy, and gives what each of its updates had to learn from."""
    from entityspec.nn import EntityPolicy, PPOSettings, train_ppo
    from entityspec.nn.rollouts import Rollout

    def run(policy, envs, updates, **options):
        found, finish = [], Rollout.finish
        monkeypatch.setattr(Rollout, "finish", lambda *arguments: found.append(finish(*arguments)) or found[-1])
        monkeypatch.setattr(EntityPolicy, "update_statistics", lambda *arguments, **keywords: None)
        options = {"learning_rate": 0, "gamma": 0.9, "gae_lambda": 1, "novelty_weight": 0} | options
        steps = updates * options["rollout_steps"] * envs.num_envs
        return found, train_ppo(policy, envs, steps, settings=PPOSettings(**options), seed=0)

    return run
