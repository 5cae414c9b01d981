"""The source that chooses one entity's rows among the game's objects, and builds them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from operator import itemgetter

from entityspec.encoding.paths import Read
from entityspec.errors import EncodeError
from entityspec.observer.frames import Coordinate, Frame
from entityspec.observer.legal import EVERY_ID
from entityspec.observer.links import Links
from entityspec.observer.plan import Plan
from entityspec.observer.reading import ReadingSource, read_of
from entityspec.observer.sources import PLAIN_TYPES, parse
from entityspec.observer.values import check_id, is_among, truth
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import Slot

_LEAST_CANDIDATES = 20  # of the nearest rows, that gather before they are sorted and cut down


class RowsWriter:
    """Where nothing is in the way, one loop both chooses and builds. `values` has the variables of the row at hand."""

    def __init__(self, source: ReadingSource, links: Links, plan: Plan) -> None:
        self.source, self.links, self.plan, self.kept = source, links, plan, links.kept[plan.name]
        self.references = links.checked(plan, plan.references)
        self.owners = source.variable("owners")  # each kept row's reference to its parent, if it is built later
        self.frame: Frame | None = None
        self.is_one_loop = False
        self.values: dict[str, str] = {}
        self.unread_id: list[Read] = []
        self.id = ""

    def choose(self) -> None:
        source, plan, kept, links = self.source, self.plan, self.kept, self.links
        can_refer = all(links.kept[name].is_chosen for slot in self.references for name in slot.targets)
        self.is_one_loop = can_refer and not plan.source.nearest and plan.anchor is not plan
        kept.has_objects |= not self.is_one_loop
        self._begin()
        with source.block(f"if {self.frame.is_there}") if self.frame else nullcontext():
            if self.frame and plan.has_distance:
                self.frame.limit(math.inf if plan.source.within is None else plan.source.within**2)
            for parent in plan.parents or [None]:
                with self._objects(parent) as (row, owner):
                    self._consider(row, owner)
        if self.frame and plan.is_global:
            source.add(f"else: {source.call(partial(_refuse_no_anchor, plan))}")
        elif self.frame and kept.has_seen:
            source.add(f"else: {kept.seen} = {source.constant(EVERY_ID)}")
        self._end()
        kept.is_chosen = True

    def _begin(self) -> None:
        source, plan, kept = self.source, self.plan, self.kept
        lists = {kept.rows: True, kept.ids: kept.has_ids, kept.objects: kept.has_objects, "near": plan.source.nearest}
        lists |= {self.owners: bool(plan.parents) and not self.is_one_loop} | dict.fromkeys(kept.legal.values(), True)
        source.add("; ".join(f"{name} = []" for name, is_needed in lists.items() if is_needed))
        if kept.has_seen:
            source.add(f"{kept.seen} = set()")
        for slot in self.references:
            if self.is_one_loop or slot in plan.followed:
                self.links.look_up(slot.targets)
        if plan.anchor and plan.anchor is not plan:
            self.frame = Frame(source, plan, self.links.kept[plan.anchor.name].objects)

    def _end(self) -> None:
        source, plan, kept = self.source, self.plan, self.kept
        first = source.constant(itemgetter(0), "first")
        if plan.source.nearest:
            source.add(f"near.sort(key={first})")
            with source.block(f"for _, row, id, owner in near[:{plan.max_count}]"):
                self._keep("row", "id", "owner")
        elif plan.max_count is not None:
            count = f"len({kept.rows if self.is_one_loop else kept.objects})"
            source.add(f"if {count} > {plan.max_count}: {source.call(partial(_refuse_count, plan), count)}")
        if source.careful and kept.has_ids:  # which until here are pairs of an id and its place
            source.add("known = set()")
            source.add(f"for id, at in {kept.ids}: {source.call(check_id, 'id', 'known')}; known.add(id)")
            source.add(f"{kept.ids} = [*map({first}, {kept.ids})]")

    @contextmanager
    def _objects(self, parent_name: str | None) -> Iterator[tuple[str, str]]:
        """Loops over the game's objects. Gives the variable of one, and of its reference to its parent."""
        source, plan, read = self.source, self.plan, read_of(self.plan.path)
        self.values, self.id = {}, "None"
        self.unread_id = [] if plan.source.id is None else [read_of(parse(plan.source.id, "id"))]
        if plan.is_global:
            yield source.holder("state", read), "None"
            return
        keyed, start, owner = self.kept.has_ids and not self.unread_id, "state", []
        parent = self.links.kept.get(parent_name or "")
        with source.block(f"for parent, owner in zip({parent.objects}, {parent.ids})") if parent else nullcontext():
            if parent:
                read, start, owner = read._replace(keys=plan.parents[parent.plan.name]), "parent", ["owner"]
                if len(plan.slots[plan.source.parent or ""].targets) > 1:
                    source.add(f"owner = {source.constant(parent_name)}, owner")
            is_read_often, needs_keys = plan.has_distance or bool(plan.where), keyed and plan.is_rewarded
            with source.each(start, read, plan.names_read(), keyed, is_read_often, needs_keys) as (row, keys):
                self.id = f"({', '.join(owner + keys)})" if keyed else "None"
                yield row, "owner" if parent else "None"

    def _consider(self, row: str, owner: str) -> None:
        """The body of the loop. It reads no more of an object than it needs to drop it."""
        source, plan = self.source, self.plan
        if self.kept.has_seen and not self.unread_id:
            source.add(f"{self.kept.seen}.add({self.id})")
        for path, allowed in plan.where:
            self._test(self._read(row, [], read_of(path))[0], allowed)
        if followed := [slot for slot in self.references if slot in plan.followed]:
            self._read(row, followed)
            for slot in followed:
                self.links.refer(plan, slot, self.values[slot.name])
        offsets = None
        if self.frame and plan.has_distance:
            self._read(row, plan.position)
            offsets = self.frame.offsets(self.values, is_limited=True)
            source.add(f"distance = {self.frame.squared_distance(offsets)}", "if distance > reach: continue")
            source.add(f"if distance != distance: {source.call(_refuse_distance)}")
        if self.is_one_loop:
            self._build(row, owner, offsets, followed)
        else:
            self._read(row, [], is_last=True)
        id = f"({self.id}, {row if plan.source.id is None else f'{self.id}_at'})" if source.careful else self.id
        if not plan.source.nearest:
            self._keep(row, id, owner)
            return
        source.add(f"near.append((distance, {row}, {id}, {owner}))")
        if self.frame and (count := plan.max_count):  # each cut lowers the reach, so that few objects get this far
            with source.block(f"if len(near) > {max(2 * count, _LEAST_CANDIDATES)}"):
                source.add(f"near.sort(key={source.constant(itemgetter(0), 'first')}); del near[{count}:]")
                self.frame.limit("near[-1][0]")

    def _read(self, row: str, slots: Sequence[Slot], *others: Read, is_last: bool = False) -> list[str]:
        """Put these features into `values`, and give a variable for each other read.

        The id comes along with the first read if those of dropped rows are needed, and else with the last.
        """
        source, id_read = self.source, self.unread_id if is_last or self.kept.has_seen else []
        variables = source.features(self.plan, row, slots, *others, *id_read)
        if id_read:
            self.id, self.unread_id = variables.pop(), []
            if source.careful:
                source.blame(self.id)
                source.add(source.call(check_id, self.id, "set()"))
            if self.kept.has_seen:
                source.add(f"{self.kept.seen}.add({self.id})")
        self.values |= {slot.name: variable for slot, variable in zip(slots, variables, strict=False)}
        return variables[len(slots) :]

    def _test(self, value: str, allowed: tuple[object, ...] | None) -> None:
        source = self.source
        source.blame(value)
        if allowed is None:
            source.add(f"if {value} is not True and ({value} is False or not {source.call(truth, value)}): continue")
        else:
            quick = (
                f"{value} in {source.constant(frozenset(allowed))} if type({value}) in {source.constant(PLAIN_TYPES)}"
            )
            source.add(f"if not ({quick} else {source.call(is_among, value, source.constant(allowed))}): continue")

    def _keep(self, row: str, id: str, owner: str) -> None:
        if self.kept.has_ids:
            self.source.add(f"{self.kept.ids}.append({id})")
        if self.kept.has_objects:
            self.source.add(f"{self.kept.objects}.append({row})")
        if self.plan.parents and not self.is_one_loop:
            self.source.add(f"{self.owners}.append({owner})")

    def build(self) -> None:
        """After every entity has been chosen, build the rows that had to wait."""
        source, plan, objects = self.source, self.plan, self.kept.objects
        if self.is_one_loop:
            return
        for slot in self.references:
            self.links.look_up(slot.targets)
        if plan.anchor is plan:
            self.frame = Frame(source, plan, objects)
            source.add(f"if {objects} and not {self.frame.is_there}: {source.call(partial(_refuse_no_anchor, plan))}")
        with source.block(
            f"for row, owner in zip({objects}, {self.owners})" if plan.parents else f"for row in {objects}"
        ):
            self.values = {}
            self._build("row", "owner", None, [])

    def _build(self, row: str, owner: str, offsets: list[Coordinate] | None, referred: list[Slot]) -> None:
        source, plan, values = self.source, self.plan, self.values
        unread = [slot for name, slot in plan.slots.items() if name not in values and name != plan.source.parent]
        legal = self._read(row, unread, *(read_of(plan.mask_path(action)) for action in plan.masks), is_last=True)
        if self.frame:
            self.frame.finish(values, offsets or self.frame.offsets(values))
        for slot in self.references:
            if slot not in referred:
                self.links.refer(plan, slot, values[slot.name])
        for name, variable in values.items() if source.careful else ():
            source.blame(variable)
            source.add(source.call(partial(_check, plan, plan.slots[name]), variable))
        source.add(f"{self.kept.rows}.append(({''.join(f'{values.get(name, owner)}, ' for name in plan.slots)}))")
        for action, variable in zip(plan.masks, legal, strict=True):
            source.relabel(variable, ("", action.name), True)
            item = f"({variable}, {variable}_at)" if source.careful else variable
            source.add(f"{self.kept.legal[action.name]}.append({item})")


def _check(plan: Plan, slot: Slot, value: object) -> None:
    try:
        slot.check(value)
    except BadValue as bad:
        if plan.anchor and any(slot in group for group in [plan.position, *plan.vectors]):
            bad.args = (f", relative to {plan.anchor.name},{bad}",)
        raise


def _refuse_count(plan: Plan, count: int) -> None:
    raise EncodeError(
        f"{plan.source.path or 'state'} gives {count} rows of {plan.name!r}: expected at most {plan.max_count} "
        "(raise its max_count, or keep fewer with where= or nearest=True)"
    )


def _refuse_no_anchor(plan: Plan) -> None:
    place = (plan.anchor and plan.anchor.source.path) or "state"
    raise EncodeError(f"{place} gives no row with a position, but {plan.name!r} is relative to it (always give one)")


def _refuse_distance() -> None:
    raise BadValue(math.nan, "a distance", "give finite positions")
