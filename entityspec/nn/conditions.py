"""`when`: whose entries count, and how an action depends on the choices that it follows."""

from collections.abc import Mapping
from functools import reduce

import torch
from torch import Tensor, nn

from entityspec.nn.features import CategoryTable
from entityspec.nn.heads import actors_of
from entityspec.nn.named import Addition, ByName
from entityspec.nn.packed import PackedBatch, Rows
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.actions.choice import ChoiceLayout
from entityspec.spec.layout import GLOBAL


def followed(action: ActionLayout) -> dict[str, ActionLayout]:
    """The actions that this one's `when` names, and those that theirs name, and so on."""
    found = {choice.name: choice for choice, _ in action.conditions}
    for choice, _ in action.conditions:
        found |= {} if all(each.name in found for each, _ in choice.conditions) else followed(choice)
    return found


def _reader_of(choice: ActionLayout, width: int) -> nn.Module:
    if isinstance(choice, ChoiceLayout):
        return CategoryTable(choice.name, choice.choices, width, 1)
    return Addition(width, width)


class Condition(nn.Module):
    """Tells the actors of an action with a `when` what was chosen before: a label, or the row that was picked."""

    def __init__(self, action: ActionLayout, width: int) -> None:
        super().__init__()
        self.action, self.followed = action, followed(action)
        self.chosen = ByName("action", ((name, _reader_of(each, width)) for name, each in self.followed.items()))
        self.hidden, self.output = nn.Linear(width, 2 * width), Addition(2 * width, width)
        for number, (choice, values) in enumerate(action.conditions):
            holds = torch.zeros(choice.size, dtype=torch.bool).index_fill_(0, torch.tensor([*values]), True)
            self.register_buffer(f"holds{number}", holds, persistent=False)

    def forward(self, rows: Rows, batch: PackedBatch, values: Mapping[str, Tensor]) -> Tensor:
        """The vector of each actor, given the `values` of the earlier actions."""
        actors = told = batch.joined(rows, actors_of(self.action))
        for name, choice in self.followed.items():
            chosen = self.picked(rows, batch, values, choice) if choice.targets else values[name].long()
            told = told + self.for_actors(batch, self.chosen[name](chosen), choice)
        updated: Tensor = actors + self.output(self.hidden(told).relu())
        return updated

    def picked(self, rows: Rows, batch: PackedBatch, values: Mapping[str, Tensor], select: ActionLayout) -> Tensor:
        """For each env, the row that a global `Select` has picked."""
        return batch.at(batch.find(values[select.name], GLOBAL, select.targets), rows, [*select.targets])

    def for_actors(self, batch: PackedBatch, entries: Tensor, choice: ActionLayout) -> Tensor:
        """From an entry for each actor of an earlier `choice` to one for each of this action's."""
        if not choice.actors:
            return batch.for_rows(entries, *actors_of(self.action))
        if choice.actors == self.action.actors:
            return entries
        return batch.joined(batch.unjoined(entries, choice.actors), self.action.actors)

    def applies(self, batch: PackedBatch, values: Mapping[str, Tensor], taken: Mapping[str, Tensor | None]) -> Tensor:
        """For each actor, whether `when` holds. `taken` says which earlier entries counted and were legal."""
        parts = []
        for number, (choice, _) in enumerate(self.action.conditions):
            holds, chosen = self.get_buffer(f"holds{number}")[values[choice.name].long()], values[choice.name]
            if (is_taken := taken[choice.name]) is not None:
                holds = holds & is_taken
            parts.append(self.for_actors(batch, holds, choice))
            if choice.name in self.action.picked_by:
                own = {
                    name: batch.row_numbers(name) + choice.targets.get(name, choice.size) for name in self.action.actors
                }
                parts.append(batch.joined(own, self.action.actors) == self.for_actors(batch, chosen, choice))
        return reduce(torch.logical_and, parts)
