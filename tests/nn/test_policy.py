import math

import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from tests.encoding import rts

torch = pytest.importorskip("torch")

from entityspec.nn import EntityEmbedding, EntityPolicy, EntityTransformer, pack  # noqa: E402
from tests.nn.games import BATTLE, assert_close, batch_of, numbers, stirred  # noqa: E402


def test_every_kind_of_input_matters():
    def units(**changes):
        first = {"x": 0.5, "cooldown": None, "armor": 3, "status": {"burning"}, "holding": "axe"} | changes
        return {"unit": [tuple(first.values()), (1.5, 4, 0, set(), None)]}

    terrain, pixels = rts.raw()["global"]
    changes = [{}, units(x=1), units(cooldown=2), units(status=set()), units(holding="key"), units(holding=None)]
    changes += [{"global": [terrain[::-1], pixels]}, {"global": [terrain, pixels // 2]}]
    changes += [{"item": es.Rows([(1,), (5,)], ids=["key", "axe"])}]  # the axe, which the first unit holds
    rows = EntityEmbedding(rts.SPEC, 16)(pack(rts.SPEC, batch_of(rts.SPEC, *(rts.raw(**each) for each in changes))))
    assert torch.pdist(torch.cat([rows["unit"][::2], rows["global"]], 1)).min() > 1e-3
    assert_close(rows["unit"][1::2], rows["unit"][1].expand(len(changes), -1))


def test_only_the_choices_that_apply_count():
    policy, observation = EntityPolicy(rts.SPEC), rts.SPEC.compile().encode(rts.raw())
    actions = {"order": [0, 99, 1], "target": [-1, -1, 0], "buy": 1, "thrust": [[0, 1], [math.nan, 0]]}
    out = policy(observation, actions)
    counted = {name: (scores.entropy != 0).tolist() for name, scores in out.by_actor.items()}
    assert counted == {"order": [1, 0, 0], "target": [0, 0, 1], "buy": [1], "thrust": [1, 0]}  # the tower must attack
    assert_close(out.log_prob, sum(scores.log_prob.sum() for scores in out.by_actor.values()))
    assert policy(observation, actions | {"buy": 2}).log_prob == -math.inf
    with pytest.raises(es.ActionError, match=r"order\[0\] = 2"):
        policy(observation, actions | {"order": [2, 0, 1]})
    with pytest.raises(es.ActionError, match="each unit and tower"):
        policy(observation, actions | {"order": [0, 1]})


def test_samples_follow_their_probabilities():
    spec = es.Spec({}, globals=["x"], actions={"go": es.Choice(3, masked=True), "push": es.Continuous(1, 2, 10)})
    policy = EntityPolicy(spec)
    policy.network.heads["go"].bias.data[0] = policy.network.heads["push"].mean.bias.data[0] = 0.8
    batch = batch_of(spec, *[{"global": [0], "go_mask": [1, 0, 1]}] * 4000)
    out = policy(batch)
    shares = np.bincount(out.actions["go"]) / 4000
    np.testing.assert_allclose(shares, out.by_actor["go"].distribution.probabilities()[0], atol=0.03)
    assert (policy(batch, deterministic=True).actions["go"] == 0).all()
    pushes = np.linspace(2, 10, 4000)[:, None]
    chances = policy(batch, out.actions | {"push": pushes}).by_actor["push"].log_prob.exp().detach().numpy()
    assert chances[0] + chances[1:-1].mean() * 8 + chances[-1] == pytest.approx(1, abs=0.01)
    assert (out.actions["push"] == 10).mean() == pytest.approx(chances[-1], abs=0.03)


def test_hidden_rows_reach_the_value_alone():
    spec = es.Spec(
        {
            "unit": es.Entity("x", "y", es.Ref("foe", "enemy", optional=True), max_count=1),
            "enemy": es.Entity("x", "y", es.Flag("unseen"), max_count=3),
        },
        actions={"go": es.Choice(4, actors="unit"), "aim": es.Select(targets="enemy", masked=True)},
    )
    raws = [
        {"unit": [(0, 0, None)], "enemy": [(1, 1, 0), (2, 0, 0)], "aim_mask": [1, 1]},
        {"unit": [(0, 0, 2)], "enemy": [(1, 1, 0), (2, 0, 0), (3, 3, 1)], "aim_mask": [1, 1, 0]},
        {"unit": [(0, 0, None)], "enemy": [(1, 1, 0), (2, 0, 0), (-3, 1, 1)], "aim_mask": [1, 1, 0]},
    ]
    for hide, center in [("unseen", "unit"), ("unseen", "enemy"), (None, "unit")]:
        out = EntityPolicy(spec, layers=2, hide=hide, center=center)(batch_of(spec, *raws))
        odds = np.hstack([scores.distribution.probabilities() for scores in out.by_actor.values()])
        assert (np.ptp(odds, axis=0).max() < 1e-6) == bool(hide)
        assert torch.pdist(out.value[:, None]).min() > 1e-5


def test_positions_are_relative_whatever_their_units():
    spec = es.Spec(
        {
            "rover": es.Entity(*(es.Scalar(axis, 10, 18, normalize=True) for axis in "xy"), max_count=1),
            "mine": es.Entity(*(es.Scalar(axis, 10, 18) for axis in "yx")),
        }
    )
    policy = EntityPolicy(spec)
    assert policy.options["center"] == "rover"
    raws = {"rover": [(12, 12)], "mine": [(12, 14)]}, {"rover": [(15, 11)], "mine": [(11, 17)]}, {"mine": [(14, 18)]}
    batch = batch_of(spec, *raws)
    mines = policy.network.positions(pack(spec, batch), {})["mine"].numpy()
    assert np.allclose(mines - policy.centers(batch) / 3**0.5, [[0.5, 0], [0.5, 0], [1, 0]], atol=1e-6)


def test_attention_sees_offsets_and_envs_of_any_lengths_apart():
    spec = es.Spec({"dot": es.Entity()})
    lengths = [300, 0, 2, 40, 2, 1, 299]
    batch, transformer = (
        pack(spec, batch_of(spec, *({"dot": [()] * n} for n in lengths))),
        EntityTransformer(16, 2, axes=2),
    )
    rows, places = torch.randn(sum(lengths), 16), torch.randn(sum(lengths), 2)
    read = transformer({"dot": rows}, batch, positions={"dot": places})["dot"]
    assert_close(transformer({"dot": rows}, batch, positions={"dot": places + 0.7})["dot"], read)
    assert not torch.allclose(transformer({"dot": rows}, batch, positions={"dot": -places})["dot"], read, atol=1e-2)
    for own_rows, own_places, expected in zip(*(each.split(lengths) for each in (rows, places, read)), strict=True):
        alone = pack(spec, batch_of(spec, {"dot": [()] * len(own_rows)}))
        assert_close(transformer({"dot": own_rows}, alone, positions={"dot": own_places})["dot"], expected)


def test_no_work_is_spent_on_max_count():
    from torch.utils.flop_counter import FlopCounterMode

    def operations(max_count):
        spec = es.Spec({"dot": es.Entity("x", max_count=max_count)}, actions={"pick": es.Select(targets="dot")})
        with FlopCounterMode(display=False) as counter:
            EntityPolicy(spec)(spec.compile().pad(batch_of(spec, {"dot": [(1,), (2,)]})))
        return counter.get_total_flops()

    assert operations(2) == operations(5000) > 0


def test_data_as_users_bring_it_gives_the_same():
    policy, observation = EntityPolicy(rts.SPEC), rts.SPEC.compile().encode(rts.raw())
    expected = numbers(policy(observation, deterministic=True))
    for convert in (torch.from_numpy, np.asfortranarray, lambda array: array[::-1].copy()[::-1], np.ndarray.tolist):
        assert torch.equal(numbers(policy(tree.map(convert, observation), deterministic=True)), expected)


BAD_OPTIONS = [
    *({"width": 7}, {"layers": 0}, {"memory": -1}, {"neighbours": 1.5}, {"cell": 0}, {"unplaced": ["units"]}),
    *({"center": "unit"}, {"position": "status"}, {"hide": "x"}, {"hide": "y"}),
]


@pytest.mark.parametrize("options", BAD_OPTIONS)
def test_a_bad_option_is_named(options):
    with pytest.raises(es.SpecError, match=next(iter(options))):
        EntityPolicy(rts.SPEC, **options)


def test_printing_tells_what_each_actor_sees_and_what_was_assumed():
    text = str(EntityPolicy(BATTLE, neighbours=4, memory=8, hide="unseen"))
    unit = text.partition("each unit sees")[2].partition("each card sees")[0]
    for line in ("every hero, card, at its offset", "nearest 4 of unit", "share its team", "7 x 7 cells of terrain"):
        assert line in unit
    for line in ("indexed [y, x]", "assumed", "aim also sees what order chose", "memory of 8", "unseen reach only"):
        assert line in text
    assert "no positions" in str(EntityPolicy(rts.SPEC))


def test_a_select_beside_a_crowded_env_pads_no_other_to_its_size():
    aim = es.Select(actors="unit", targets="unit")
    spec = es.Spec({"unit": es.Entity("hp", max_count=10**6)}, actions={"aim": aim})
    raws = [{"unit": np.random.default_rng(count).random((count, 1))} for count in [2] * 20 + [300] + [3] * 20]
    policy, batch = stirred(EntityPolicy(spec)), batch_of(spec, *raws)
    out = policy(batch)
    assert sum(part.log_probs.numel() for part in out.by_actor["aim"].distribution.parts) < 1.1 * 300**2
    for number in (0, 20, 40):
        assert_close(numbers(policy(*tree.take((batch, out.actions), number))), numbers(out)[number])
