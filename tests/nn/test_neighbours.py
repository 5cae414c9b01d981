import numpy as np
import pytest

import entityspec as es
from entityspec import tree

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy, neighbours  # noqa: E402
from entityspec.nn.packed import maximum_by  # noqa: E402
from tests.nn.games import BATTLE, assert_close, batch_of, battles, rows, stirred  # noqa: E402

CROWD = es.Spec(
    {"unit": es.Entity(es.Vector("position", 2, optional=True), es.Flag("unseen"))},
    actions={"go": es.Choice(3, actors="unit")},
)


def crowds(counts, side):
    """On a lattice, where many rows are equally far. Some have no position, and some are hidden."""
    rng = np.random.default_rng(0)
    units = [
        [(rng.integers(side, size=2) if rng.random() < 0.9 else None, rng.random() < 0.1) for _ in range(count)]
        for count in counts
    ]
    return batch_of(CROWD, *({"unit": each} for each in units))


def pairs_of(policy, batch):
    found = []
    hook = policy.network.layers[-1].register_forward_pre_hook(lambda layer, given: found.append(given[2].pairs))
    policy(batch)
    hook.remove()
    return found[0]


@pytest.mark.parametrize(("counts", "trees"), [([40, 0, 5, 9], 0), ([3, 300, 0, 7, 12], 2)])
def test_an_actor_reads_the_nearest_visible_rows_of_its_env(counts, trees, monkeypatch):
    policy, batch, calls = EntityPolicy(CROWD, neighbours=8, hide="unseen"), crowds(counts, 20), []
    from_tree = neighbours.Search._from_tree
    monkeypatch.setattr(neighbours.Search, "_from_tree", lambda *given: calls.append(1) or from_tree(*given))
    policy.update_statistics(batch)
    units, envs, expected = batch["unit"].values, np.repeat(np.arange(len(counts)), counts), set()
    is_placed, is_visible = (units[:, 2] > 0) & (units[:, 3] == 0), units[:, 3] == 0
    for reader in range(len(units)):
        others = np.flatnonzero((envs == envs[reader]) & is_visible)
        squares = np.square(units[others, :2] - units[reader, :2]).sum(1)
        squares[~(is_placed[others] & is_placed[reader])] = 1e9
        limit = np.sort(squares)[8] if len(others) > 8 else np.inf
        expected.update((reader, row) for row in others[squares < limit].tolist())
    assert set(zip(*(each.tolist() for each in pairs_of(policy, batch)), strict=True)) == expected
    assert len(calls) == trees  # one for the actions, and one for the value


def test_the_order_of_a_crowd_changes_nothing():
    policy, observation = stirred(EntityPolicy(CROWD, neighbours=8, layers=2)), crowds([400], 15)["unit"][0]
    policy.update_statistics({"unit": observation})
    order = np.random.default_rng(0).permutation(400)
    out = policy({"unit": observation})
    moved = policy({"unit": observation[order]}, {"go": out.actions["go"][order]})
    assert_close((moved.by_actor["go"].log_prob, moved.value), (out.by_actor["go"].log_prob[order], out.value))


def test_one_observation_of_few_rows_needs_no_search():
    assert pairs_of(EntityPolicy(BATTLE), tree.take(battles(1), 0)) == (None, None)


@pytest.mark.parametrize(("step", "count", "least", "most"), [(32, 5, 32, 32), (1e-3, 5, 50, 80), (1e-3, 2500, 8, 12)])
def test_a_cell_is_the_lattices_step_or_else_follows_the_field_and_the_crowd(step, count, least, most):
    spec = es.Spec({"unit": es.Entity("x", "y")})
    policy, places = EntityPolicy(spec), np.random.default_rng(0).uniform(0, 1000, (20, count, 2))
    policy.update_statistics({"unit": rows(places // step * step)})
    assert ((least <= policy.positions.cell) & (policy.positions.cell <= most)).all()
    assert EntityPolicy(spec, cell=3).positions.cell.tolist() == [3, 3]


def test_the_quicker_gradient_of_a_maximum_is_pytorchs():
    owners, values = torch.tensor([2, 0, 0, 2, 2]), torch.randint(1, 4, (5, 16)).float().requires_grad_()
    theirs = torch.zeros(4, 16).scatter_reduce(0, owners[:, None].expand(5, 16), values, "amax")
    ours, weights = maximum_by(owners, values, 4), torch.randn(4, 16)
    assert "Maximum" in ours.grad_fn.name()
    torch.testing.assert_close(*((each, torch.autograd.grad(each, values, weights)) for each in (ours, theirs)))
