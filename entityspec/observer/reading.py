"""The source that follows an observer's paths: to values, through stars, and to the features of one row."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from entityspec.encoding.generated import Source
from entityspec.encoding.paths import REQUIRED, Cursor, Read, write_reads
from entityspec.encoding.row_reader import may_be_absent
from entityspec.observer.plan import Plan
from entityspec.observer.sources import EACH, Path
from entityspec.observer.values import Members, relabelled
from entityspec.spec.features import Categorical
from entityspec.spec.features.base import NO_DEFAULT, Slot

# For each entity and feature, or each action under the entity "", the label of each value of its Enum.
EnumValues: TypeAlias = Mapping[tuple[str, str], dict[object, object]]


def read_of(path: Path) -> Read:
    """A read for which nothing stands in, unless the path ends in "?"."""
    stand_in = None if path.may_miss else REQUIRED
    return Read(path.keys, stand_in, stand_in, stand_in, 'if it may be left out, end the path with "?"')


def _feature_read(path: Path, slot: Slot, is_part: bool) -> Read:
    """JSON leaves out a key where it has no value. A missing attribute is more likely a mistake."""
    has_default = slot.feature.default is not NO_DEFAULT and not is_part
    default = slot.default() if has_default else None if path.may_miss else REQUIRED
    absent = None if may_be_absent(slot) else default
    remedy = f"give {slot.name!r} another path in fields=, or a default"
    return Read(path.keys, default, default if has_default else absent, absent, remedy)


class ReadingSource(Source):
    """A `careful` function is given a `Cursor`, and keeps in `at` the place of the value that it is checking."""

    def __init__(self, careful: bool, enum_values: EnumValues) -> None:
        super().__init__("state")
        self.careful, self.enum_values = careful, enum_values
        self._functions: dict[object, str] = {}

    def call(self, function: object, *arguments: str) -> str:
        """An expression that calls it."""
        if function not in self._functions:
            self._functions[function] = self.constant(function, getattr(function, "__name__", "function").strip("<>"))
        return f"{self._functions[function]}({', '.join(arguments)})"

    def blame(self, variable: str | None) -> None:
        """A `BadValue` from what follows is about this variable, which `read` gave."""
        if self.careful:
            self.add(f"at = {variable and f'{variable}_at'}")

    def read(self, owner: str, reads: Sequence[Read]) -> list[str]:
        """A variable with the value of each read from `owner`. A path with stars gives a list."""
        variables = {self.variable("value"): read for read in reads}
        plain = {variable: read for variable, read in variables.items() if EACH not in read.keys}
        self.blame(None)
        write_reads(self, owner, {name: read._replace(is_located=self.careful) for name, read in plain.items()})
        for variable, read in variables.items():
            if variable not in plain:
                self._gather(variable, owner, read)
            elif self.careful:
                self.add(f"{variable}_at = {variable} if type({variable}) is {self.constant(Cursor)} else {owner}")
                self.add(f"{variable} = {variable}.value if {variable}_at is {variable} else {variable}")
        return list(variables)

    def _gather(self, variable: str, owner: str, read: Read) -> None:
        last = len(read.keys) - read.keys[::-1].index(EACH)
        self.add(f"{variable} = []")
        if self.careful:
            place = self.constant(f".{'.'.join(read.keys)}")
            self.add(f"{variable}_at = {self.call(Cursor, 'None', f'{owner}.place + {place}')}")
        with self.each(owner, read._replace(keys=read.keys[:last])) as (item, _):
            (value,) = self.read(item, [Read(read.keys[last:])])
            self.add(f"{variable}.append({value})")

    def holder(self, owner: str, read: Read) -> str:
        """A variable for an object to read more from. In a careful function it is a cursor."""
        self.blame(None)
        write_reads(self, owner, {(variable := self.variable("items")): read._replace(is_located=True)})
        return variable

    @contextmanager
    def each(
        self,
        owner: str,
        read: Read,
        names: list[str] | None = None,
        keyed: bool = False,
        is_read_often: bool = False,
        needs_keys: bool = False,
    ) -> Iterator[tuple[str, list[str]]]:
        """Loops through each star of a path, and through its end, where a row has some of `names`.

        Gives the variable of the innermost item, and, if `keyed`, one for its key or position in each loop.
        With `needs_keys`, a position will not do.
        """
        keys, variables = list(read.keys), []
        with ExitStack() as loops:
            while True:
                star = keys.index(EACH) if EACH in keys else len(keys)
                items = self.holder(owner, read._replace(keys=tuple(keys[:star]), absent=None))
                members = Members(None if EACH in keys else names, needs_keys)
                owner, key = self.variable("row"), self.variable("position")
                quick = {} if needs_keys else {f"type({items}) is list": f"enumerate({items})" if keyed else items}
                if members.names is not None:
                    is_row = f"type({items}) in {self.constant(members.row_types, 'row_types')}"
                    if members.names:
                        is_row += f" or type({items}) is dict and {self.constant(members.names[0], 'key')} in {items}"
                    quick[is_row] = f"((0, {items}),)" if keyed else f"({items},)"
                found = "".join(f"{value} if {test} else " for test, value in quick.items())
                found += self.call(members.keyed if keyed else members.values, items)
                loops.enter_context(self.block(f"for {f'{key}, ' * keyed}{owner} in ({found})"))
                self.add(f"if {owner} is None: continue")
                if is_read_often and not keys[star + 1 :]:
                    self.types[owner] = f"{owner}_type"
                    self.add(f"{owner}_type = type({owner})")
                variables.append(key)
                if not (keys := keys[star + 1 :]):
                    break
            yield owner, variables

    def features(self, plan: Plan, owner: str, slots: Sequence[Slot], *others: Read) -> list[str]:
        """A variable for each feature as the game has it, and then one for each of the other reads."""
        paths = [plan.paths(slot.name) for slot in slots]
        reads = [
            _feature_read(path, slot, isinstance(given, list))
            for slot, given in zip(slots, paths, strict=True)
            for path in (given if isinstance(given, list) else [given])
        ]
        values, variables = iter(self.read(owner, [*reads, *others])), []
        for slot, given in zip(slots, paths, strict=True):
            if isinstance(given, list):
                parts, variable = [next(values) for _ in given], self.variable("value")
                is_absent = " and ".join(f"{part} is None" for part in parts)
                self.add(f"{variable} = {f'None if {is_absent} else ' * slot.feature.optional}({', '.join(parts)},)")
                if self.careful:
                    self.add(f"{variable}_at = {owner}")
            else:
                variable = next(values)
            self.relabel(variable, (plan.name, slot.name), not isinstance(slot.feature, Categorical))
            variables.append(variable)
        return [*variables, *values]

    def relabel(self, variable: str, name: tuple[str, str], is_many: bool) -> None:
        if labels := self.enum_values.get(name):
            self.add(f"{variable} = {self.call(relabelled, variable, self.constant(labels), str(is_many))}")
