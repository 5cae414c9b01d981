"""`policy.network` keeps to PyTorch's conventions."""

import copy
import pickle

import numpy as np
import pytest

import entityspec as es
from entityspec import tree

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from entityspec.nn import EntityPolicy  # noqa: E402
from entityspec.nn.packed import tensors_of, to_tensor  # noqa: E402
from tests.nn.games import BATTLE, assert_close, batch_of, battles, entries, numbers, stirred  # noqa: E402

KINDS = {"neighbours": {"neighbours": 3}, "attention": {"neighbours": 0}}


@pytest.fixture(params=KINDS)
def policy(request):
    policy = stirred(EntityPolicy(BATTLE, width=8, layers=2, memory=4, hide="unseen", **KINDS[request.param]))
    policy.update_statistics(battles(8))
    return policy


def inputs_of(batch):
    tensors, counts = tensors_of(BATTLE, batch, "cpu")
    noise = {}
    for name, action in BATTLE.layout.actions.items():
        count = sum(len(tensors[each]) for each in action.actors or ["global"])
        noise[name] = torch.rand(count, *action.shape)
    return tensors, counts, noise, torch.rand(len(tensors["global"]), 4)


class Decider(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, observations, counts, noise, state):
        out = self.network(observations, counts, noise=noise, state=state)
        return {name: each.values for name, each in out.actions.items()}, out.value, out.state


@pytest.mark.slow
@pytest.mark.parametrize("is_single", [True, False])
def test_an_exported_network_takes_any_numbers_of_rows(policy, is_single):
    def arguments(batch):
        tensors, counts, noise, state = inputs_of(batch)
        if is_single:
            tensors = {key: each if BATTLE.layout.fields[key].entities else each[0] for key, each in tensors.items()}
        return tensors, None if is_single else counts, noise, state

    example, module, free = (
        arguments(battles(1 if is_single else 5, 3)),
        Decider(policy.network),
        torch.export.Dim.DYNAMIC,
    )
    shapes = tree.map(lambda each: None if each is None else {0: free}, example)
    if is_single:  # an example with fewer than two rows would freeze their number
        rows = {key: field.entities for key, field in BATTLE.layout.fields.items()}
        actors = {name: action.actors for name, action in BATTLE.layout.actions.items()}
        for part, shape, owners in [(example[0], shapes[0], rows), (example[2], shapes[2], actors)]:
            for key, entities in owners.items():
                if entities:
                    part[key] = part[key].new_zeros((3 * len(entities), *part[key].shape[1:]))
                else:
                    shape[key] = None
        shapes = *shapes[:3], None
    exported = torch.export.export(module, example, dynamic_shapes=shapes).module(check_guards=False)
    for seed in range(12):
        given = arguments(battles(1 if is_single else 1 + seed % 4, seed))
        assert_close(exported(*given), module(*given))


@pytest.mark.slow
def test_a_compiled_policy_gives_the_same():
    spec = es.Spec(
        {"unit": es.Entity("x", "y", max_count=4)}, actions={"aim": es.Select(actors="unit", targets="unit")}
    )
    policy = stirred(EntityPolicy(spec, width=8))
    compiled = torch.compile(policy, backend="eager")
    for seed in range(2):
        batch = battles(3, seed, spec)
        out = compiled(batch)
        assert_close(numbers(out), numbers(policy(batch, out.actions)))


def test_tracing_is_refused_with_the_remedy(policy):
    tensors, counts, noise, state = inputs_of(battles(2))
    with pytest.raises(es.SpecError, match=r"torch\.export"):
        torch.jit.trace(Decider(policy.network), (tensors, counts, noise, state), strict=False)
    with pytest.raises(es.SpecError, match=r"torch\.export"):
        torch.jit.trace(lambda state: policy(battles(2), state=state).value, state)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_lower_precision_gives_about_the_same(policy, dtype):
    batch = battles(8)
    expected = policy(batch)
    with torch.autocast("cpu", dtype):
        out = policy(batch, expected.actions)
        assert numbers(policy(batch, state=out.state)).isfinite().all()
    numbers(out).sum().backward()
    assert all(weights.grad.isfinite().all() for weights in policy.parameters())
    for each in (out, policy.to(dtype)(batch, expected.actions)):
        torch.testing.assert_close(numbers(each), numbers(expected), rtol=0.1, atol=0.3)


def test_every_weight_has_a_gradient_even_without_rows(policy):
    """`DistributedDataParallel` needs that."""
    raw = {
        "global": [0, np.zeros((6, 10), int)],
        "order_mask": np.zeros((0, 2), bool),
        "aim_mask": np.zeros((0, 0), bool),
    }
    out = policy(batch_of(BATTLE, raw, raw))
    (out.log_prob + out.value).sum().backward()
    assert [name for name, weights in policy.named_parameters() if weights.grad is None] == []


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.dtypes = set(), set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.names.add(function.__name__.partition(".")[0])
        self.dtypes.add(getattr(result, "dtype", None))
        return result


def test_it_needs_nothing_that_apples_gpus_lack(policy):
    with Operations() as used:
        numbers(policy(battles(4))).sum().backward()
    assert "erfc" in used.names
    assert "special_log_ndtr" not in used.names
    assert not {torch.float64, torch.complex64} & (used.dtypes | {each.dtype for each in policy.buffers()})


def test_it_follows_its_own_dtype_and_device(policy):
    batch = battles(4)
    out = policy(batch)
    assert_close(numbers(copy.deepcopy(policy).double()(batch, out.actions)), numbers(out).double())
    with torch.device("meta"):  # any tensor that is made without regard to the module's device lands here
        policy.update_statistics(batch, out.actions)
        assert policy(batch, lengths=[1, 3]).value.isfinite().all()


def test_copies_give_the_same_and_keep_statistics_of_their_own(policy):
    batch = battles(4)
    out, fresh = policy(batch), EntityPolicy(BATTLE, **policy.options)
    fresh.load_state_dict(policy.state_dict())
    copies = fresh, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))
    policy.update_statistics(battles(50, 1))
    for each in copies:
        assert torch.equal(numbers(each(batch, out.actions)), numbers(out))


def test_zero_noise_gives_the_likeliest_actions_and_the_critic_can_be_left_out(policy):
    batch = battles(6)
    tensors, counts, noise, _ = inputs_of(batch)
    out = policy.network(tensors, counts, noise=tree.map(torch.zeros_like, noise), critic=False)
    assert out.value is None
    for name, action in policy(batch, deterministic=True).actions.items():
        assert torch.equal(out.actions[name].values, to_tensor(entries(action), "cpu"))


@pytest.mark.parametrize("share", [1e-30, 0.5, 1])
def test_any_noise_gives_legal_actions_and_counts_those_that_the_env_counts(policy, share):
    batch = battles(30)
    tensors, counts, noise, _ = inputs_of(batch)
    out = policy.network(tensors, counts, noise=tree.map(lambda each: torch.full_like(each, share), noise))
    context = es.env.context.ActionContext(BATTLE.layout, batch, 30)
    values = {name: each.values.numpy() for name, each in out.actions.items()}
    for name, action in BATTLE.layout.actions.items():
        acting, counted = context.acting(action, values), out.actions[name].counted.numpy()
        assert np.array_equal(counted, np.ones_like(counted) if acting is None else acting)
        assert not action.is_discrete or context.legal(action).allows(values[name])[counted].all()


def test_a_batch_of_no_envs_gives_nothing(policy):
    out = policy(tree.take(battles(2), np.arange(0)))
    assert (out.value.shape, out.state.shape) == ((0,), (0, 4))
