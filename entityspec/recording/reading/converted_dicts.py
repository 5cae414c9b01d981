"""The dicts of a converted recording that speak in its spec's terms: ids and rewards by entity, and probabilities."""

from collections.abc import Callable
from functools import cache

import numpy as np

from entityspec.encoding.encoder import Batch
from entityspec.env.conversion import Conversion
from entityspec.env.entity_rewards import ENTITY_REWARDS
from entityspec.recording.format.values import ValuePacker
from entityspec.recording.reading.infos import Infos
from entityspec.spec.layout import GLOBAL

_PROBABILITIES = "probabilities"


def converted_ids(conversion: Conversion, ids: Infos) -> Infos:
    """Under the new names of their entities, without those that are dropped."""
    names, old = conversion.names.entities, conversion.old.entities
    if all(names.get(name) == name for name in old):
        return ids
    packed, pack = ids.packed.tolist(), ValuePacker()
    distinct = list(dict.fromkeys(packed))
    converted = {
        before: pack(
            {names.get(key, key): value for key, value in each.items() if key in names or key not in old}, "ids"
        )
        for before, each in zip(distinct, Infos(np.array(distinct, object)), strict=True)
    }
    return Infos(np.fromiter(map(converted.__getitem__, packed), object, len(packed)))


def _converted_rewards(conversion: Conversion, extras: Infos) -> Infos:
    """Under the new names of their entities. Those of an entity that is no longer rewarded go to the team."""
    names = {old: conversion.names.entities.get(old) for old in conversion.old.rewarded}
    if all(old == new and new in conversion.new.rewarded for old, new in names.items()):
        return extras
    pack, dicts = ValuePacker(), list(extras)
    for each in dicts:
        if (parts := each.pop(ENTITY_REWARDS, None)) and conversion.new.rewarded:
            kept = {names[old]: parts.pop(old) for old in list(parts) if names.get(old) in conversion.new.rewarded}
            each[ENTITY_REWARDS] = kept | {GLOBAL: sum(map(np.sum, parts.values()))}
    return Infos(np.fromiter((pack(each, "extras") for each in dicts), object, len(dicts)))


def converted_extras(conversion: Conversion, extras: Infos, read_observations: Callable[[], Batch]) -> Infos:
    """`read_observations` gives the old ones that the steps leave. It is called only if a step has probabilities."""
    extras = _converted_rewards(conversion, extras)
    if conversion.keeps_probabilities:
        return extras
    packed, pack = extras.packed.copy(), ValuePacker()
    steps = np.flatnonzero([_PROBABILITIES.encode() in each for each in packed.tolist()])

    @cache
    def counts() -> dict[str, list[int]]:
        observations = read_observations()
        return {name: observations[name].lengths.tolist() for name in conversion.old.layout.involved}

    for step, each in zip(steps.tolist(), extras[steps], strict=True):
        if isinstance(tables := each.get(_PROBABILITIES), dict):
            tables = conversion.probabilities(tables, {name: lengths[step] for name, lengths in counts().items()})
            packed[step] = pack(each | {_PROBABILITIES: tables}, "extras")
    return Infos(packed)
