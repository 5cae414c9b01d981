"""`EntityNetwork`: the whole of a policy's network, with tensors in and tensors out."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from entityspec.errors import SpecError
from entityspec.nn.attention import EntityTransformer
from entityspec.nn.conditions import Condition, followed
from entityspec.nn.distributions import ClippedNormal, MaskedChoice
from entityspec.nn.embedding import EntityEmbedding
from entityspec.nn.features import GridEmbedding
from entityspec.nn.heads import Critic, Sight, actors_of, head_for
from entityspec.nn.memory import Memory
from entityspec.nn.named import Addition, ByName, Move
from entityspec.nn.neighbours import Exchange, NeighbourLayer, Search
from entityspec.nn.options import Options
from entityspec.nn.packed import PackedBatch, Rows, only_visible
from entityspec.nn.positions import RADIUS, GroundReader, OffsetEmbedding, Positions, center_of, zero_for_nan
from entityspec.nn.relations import Link, Relations, Sites
from entityspec.nn.scaling import Measured, refresh_after_loading
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec


class Decided(NamedTuple):
    """One action's part of a `NetworkOutput`, with an entry for each actor, in the order that `step` takes."""

    values: Tensor
    counted: Tensor  # whether its `when` holds and it has a legal choice
    distribution: MaskedChoice | ClippedNormal


class NetworkOutput(NamedTuple):
    """`value` is (envs,), and `entity_values` has (rows,) for each rewarded entity. `state` is (envs, memory)."""

    actions: dict[str, Decided]
    value: Tensor | None
    entity_values: dict[str, Tensor]
    state: Tensor | None


class _Scene(NamedTuple):
    """The rows before they have read one another, as far as they are `visible`."""

    rows: dict[str, Tensor]
    visible: Rows
    positions: dict[str, Tensor]  # from the center
    sites: Sites


class EntityNetwork(nn.Module):
    """The network of an `EntityPolicy`. It checks nothing, and its results are tensors.

    Rows are embedded, with the map under them and what their references tell. The globals get a summary of each
    entity, and feed the memory. Layers then relate the rows: by their neighbours, or without positions by attention.
    """

    def __init__(self, spec: Spec, options: Options) -> None:
        super().__init__()
        self.spec, self.options, width, layout = spec, options, options.width, spec.layout
        self.embedding = EntityEmbedding(spec, width, embedding_dim=options.embedding_dim)
        placed, axes, actions = options.placed(spec), options.axes or 0, layout.actions.values()
        self.positions = Positions(placed, axes, options.cell) if axes else None
        self.hiding = options.hiding_columns(spec)
        self.acting = [*dict.fromkeys([*(name for action in actions for name in action.actors), *spec.rewarded])]
        self.targets = [*dict.fromkeys(name for action in actions for name in action.targets)]
        self.readers = self._readers(placed)
        self.sources = [name for name in layout.rows if name != GLOBAL or name in placed]
        self._build_inputs(placed)
        self.memory = Memory(options.memory, width) if options.memory else None
        self.transformer, self.layers = None, nn.ModuleList()
        if options.neighbours and axes:
            self.search = Search(
                options.neighbours, {name: layout.rows[name].max_count for name in self.sources}, min(axes, 2)
            )
            for _ in range(options.layers - 1):  # every row reads in these, so their messages are most of the work
                self.layers.append(NeighbourLayer(self.sources, self.sources, self.relations, width, -(-width // 2)))
            self.layers.append(NeighbourLayer(self.readers, self.sources, self.relations, width, width))
            self.exchange = Exchange(self.readers, width)
        else:
            self.transformer = EntityTransformer(width, options.layers, heads=options.heads, axes=axes)
        self.conditions = ByName(
            "action", ((action.name, Condition(action, width)) for action in actions if action.conditions)
        )
        self.heads = ByName(
            "action",
            (
                (each.name, head_for(each, width, self.relations if self.sees_targets(each) else None))
                for each in actions
            ),
        )
        valued = [*spec.rewarded, GLOBAL] if spec.rewarded else []
        self.critic, self.entity_critics = Critic(width), ByName("entity", ((name, Critic(width)) for name in valued))
        self.register_load_state_dict_post_hook(refresh_after_loading)  # type: ignore[no-untyped-call]
        self.refresh()

    def _readers(self, placed: Collection[str]) -> list[str]:
        """The entities that look around: actors, the center, and those that a global `Select` picks among."""
        picked = [name for each in self.spec.layout.actions.values() if not each.actors for name in each.targets]
        readers = {*self.acting, *picked, self.options.center}
        if readers.isdisjoint(placed):
            readers.update(placed)
        return [name for name in self.spec.layout.rows if name in readers]

    def _build_inputs(self, placed: Collection[str]) -> None:
        spec, width, axes = self.spec, self.options.width, self.options.axes or 0
        positions, center = self.positions, self.options.center
        has_gaps = bool(self.hiding or (positions and any(map(positions.has_gaps, self.sources))))
        self.relations = Relations(spec.layout, self.readers, axes, has_gaps)
        self.offsets = ByName("entity", ((name, OffsetEmbedding(axes, width)) for name in placed if center))
        self.located = [name for name in placed if name in self.readers or name in self.targets]
        self.edges = Addition(2 * RADIUS * axes, width) if axes else None
        grounds = spec.placement(self.options.position).grids if axes > 1 else {}
        self.grounds = ByName(
            "feature", ((name, GroundReader(each, self._grid(name).shape[2], width)) for name, each in grounds.items())
        )

        def links_of(entity: str) -> ByName[Link]:
            refs = (slot for slot in spec.layout.rows[entity].slots if slot.targets)
            inputs = self.relations.offset_inputs
            return ByName("feature", ((slot.name, Link(entity, slot, placed, inputs, width)) for slot in refs))

        self.links = ByName("entity", ((name, links_of(name)) for name in spec.layout.rows))
        self.summaries = ByName("entity", ((name, Addition(width, width)) for name in spec.entities))

    def _grid(self, name: str) -> GridEmbedding:
        grid = self.embedding.entities[GLOBAL].features[name]
        assert isinstance(grid, GridEmbedding)
        return grid

    def sees_targets(self, action: ActionLayout) -> bool:
        """Whether a `Select` is taken from some row's point of view: its actor's, or that of a row picked before."""
        return bool(self.relations.size and action.targets and (action.actors or _picking(action)))

    def forward(
        self,
        observations: Rows,
        counts: Rows | None = None,
        *,
        noise: Rows | None = None,
        actions: Rows | None = None,
        state: Tensor | None = None,
        starts: Tensor | None = None,
        lengths: Tensor | None = None,
        actor: bool = True,
        critic: bool = True,
    ) -> NetworkOutput:
        """Decide for one encoded observation, masks included, or with `counts` for a batch.

        A batch has the rows of all envs back to back, and `counts` has (envs,) for each entity. What belongs to the env
        as a whole has an axis of envs in a batch, and none in one observation. `state` and the results always have it.

        `noise` has for each action a uniform number in 0..1 for each actor, or for a `Continuous` standard normal
        ones, `(actors, *shape)`. Zeros, or no noise, give the likeliest values. Given `actions` replace the samples.
        `state`, `starts` and `lengths` are as for `EntityPolicy`. `actor` and `critic` say which parts to run.
        """
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise SpecError("torch.jit.trace would freeze the numbers of rows (give policy.network to torch.export)")
        if counts is None:
            fields = self.spec.layout.fields
            observations = {key: each if fields[key].entities else each[None] for key, each in observations.items()}
        batch = PackedBatch(observations, counts)
        visible = {name: batch.tensors[name][:, column] == 0 for name, column in self.hiding.items()}
        scene, recalled = self._embed(batch, visible), None
        if self.memory:
            recalled, state = self.memory(scene.rows[GLOBAL], state, starts, lengths)
        rows = self._relate(batch, scene, recalled) if actor or not visible else {}
        decided = self._decide(batch, rows, scene.sites, noise, actions) if actor else {}
        if not critic:
            return NetworkOutput(decided, None, {}, state)
        rows = self._relate(batch, self._embed(batch, {}), recalled) if visible else rows
        values = {name: each(rows[name]) for name, each in self.entity_critics.items()}
        return NetworkOutput(decided, self.critic(rows[GLOBAL]), values, state)

    def _embed(self, batch: PackedBatch, visible: Rows) -> _Scene:
        own: dict[str, Tensor] = self.embedding(batch, visible)
        positions: dict[str, Tensor] = self.positions(batch, visible) if self.positions else {}
        cells = {name: self.positions.in_cells(each) for name, each in positions.items()} if self.positions else {}
        sites, rows = self.relations.sites(batch, cells, self.spec.layout.rows, visible), dict(own)
        added = [*self._surroundings(batch, positions, cells)]
        for _, links in self.links.items():
            added += [each for _, link in links.items() for each in link(batch, own, sites, self.relations)]
        has_gaps = self.relations.has_gaps
        if center := self.options.center:
            middle = center_of(batch, positions, center, has_gaps)
            positions = {name: each - batch.for_rows(middle, name) for name, each in positions.items()}
        for name, each in positions.items():
            positions[name] = zero_for_nan(each) if has_gaps else each
            if center:
                offsets = self.offsets[name](positions[name])
                added.append((name, offsets * ~each[:, :1].isnan() if has_gaps else offsets))
        for name, each in added:
            rows[name] = rows[name] + each
        rows = only_visible({name: each.relu() for name, each in rows.items()}, visible)
        # In a mean, a lone row is lost among many. In a maximum by entity it is not.
        for name, summarise in self.summaries.items():
            rows[GLOBAL] = rows[GLOBAL] + summarise(batch.maximum(name, rows[name]))
        return _Scene(rows, visible, positions, sites)

    def _surroundings(self, batch: PackedBatch, positions: Rows, cells: Rows) -> Iterator[tuple[str, Tensor]]:
        """What the rows that act or are targets see of the field's edges and of the map."""
        if self.positions and self.edges:
            edges = self.positions.edges(batch.stacked(cells, self.located))
            seen = self.edges((zero_for_nan(edges) if self.relations.has_gaps else edges).to(self.edges.weight.dtype))
            for name, read in self.grounds.items():
                owners = torch.cat([batch.owners(entity) for entity in self.located])
                seen = seen + read(batch, batch.stacked(positions, self.located), owners, self._grid(name))
            yield from batch.unstacked(seen, self.located).items()

    def _relate(self, batch: PackedBatch, scene: _Scene, recalled: Tensor | None) -> dict[str, Tensor]:
        """Gives a vector for the globals, and for each actor and target."""
        rows, wanted = dict(scene.rows), [GLOBAL, *self.acting]
        if recalled is not None:
            rows |= {name: rows[name] + batch.for_rows(recalled, name) for name in wanted}
        if self.transformer:
            return self.transformer.forward(
                rows, batch, wanted, targets=self.targets, positions=scene.positions, visible=scene.visible
            )
        around = None
        for layer in self.layers:
            assert isinstance(layer, NeighbourLayer)
            if around is None or around.readers != layer.readers:
                around = self.search.find(batch, layer.readers, scene.sites, self.relations, scene.visible)
            rows = layer(rows, batch, around)
        return self.exchange.forward(rows, batch, scene.visible)

    def _decide(
        self, batch: PackedBatch, rows: Rows, sites: Sites, noise: Rows | None, given: Rows | None
    ) -> dict[str, Decided]:
        decided: dict[str, Decided] = {}
        values: dict[str, Tensor] = {}
        taken: dict[str, Tensor | None] = {}
        for name, action in self.spec.layout.conditions_first.items():
            actors = self.conditions[name](rows, batch, values) if action.conditions else None
            sight = (
                [Sight(self.relations, self._origins(batch, sites, action, values), sites.seen)]
                if self.sees_targets(action)
                else []
            )
            distribution = self.heads[name](rows, batch, actors, *sight)
            values[name] = distribution.sample(None if noise is None else noise[name]) if given is None else given[name]
            counted = taken[name] = has_choice = distribution.has_choice()
            if action.conditions:
                applies = self.conditions[name].applies(batch, values, taken)
                counted = taken[name] = applies if has_choice is None else applies & has_choice
            if (
                given is not None
                and has_choice is not None
                and any(name in each.followed for _, each in self.conditions.items())
            ):
                taken[name] = counted & distribution.log_prob(values[name]).isfinite()
            if counted is None:
                counted = torch.ones(values[name].shape[0], dtype=torch.bool, device=batch.device)
            decided[name] = Decided(values[name], counted, distribution)
        return decided

    def _origins(self, batch: PackedBatch, sites: Sites, action: ActionLayout, values: Rows) -> Tensor:
        if action.actors:
            return batch.joined(sites.seeing, actors_of(action))
        return self.conditions[action.name].picked(sites.seeing, batch, values, _picking(action)[0])

    def measure(self, batch: PackedBatch) -> Iterator[Measured]:
        """What this batch would add to the statistics of numbers and positions."""
        yield from self.embedding.measure(batch)
        yield from self.positions.measure(batch) if self.positions else ()

    def refresh(self) -> None:
        """Derive again what follows from the scale of the positions."""
        for _, ground in self.grounds.items():
            assert self.positions
            ground.lay_under(self.positions)

    def inherit(self, old: "EntityNetwork", move: Move) -> None:
        """Refuse positions of another kind, which would take another network."""
        if old.options.axes != self.options.axes:
            raise SpecError(f"positions had {old.options.axes} axes, and now have {self.options.axes}")


def _picking(action: ActionLayout) -> list[ActionLayout]:
    return [each for each in followed(action).values() if each.targets]
