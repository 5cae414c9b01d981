"""What holds for every spec. Each law is a strategy of examples and a function that says what is wrong with one."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from entityspec import tree
from entityspec.env.sampling import sample_actions
from entityspec.env.spaces import action_space, flat_observation_space, observation_space
from entityspec.errors import EncodeError, SpecError, show
from entityspec.recording import Recorder, open_dataset
from entityspec.spec.features.base import NO_DEFAULT
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec
from entityspec.testing.step_result import StepResult, recording_difference
from entityspec.testing.strategies.actions import LegalChoices
from entityspec.testing.strategies.episodes import GeneratedEpisode, episodes
from entityspec.testing.strategies.invalid import InvalidObservation, invalid_observations
from entityspec.testing.strategies.observations import Raw, raw_batches, raw_observations
from entityspec.testing.strategies.references import ID_STYLES, with_ids
from entityspec.testing.strategies.values import values_of
from entityspec.tree import difference

Problems = Iterator[str | None]  # None for each thing that was as it should be


class Law(NamedTuple):
    examples: Callable[[Spec], st.SearchStrategy[Any]]
    problems: Callable[[Spec, Any], Problems]

    def first_problem(self, spec: Spec, example: Any) -> str | None:
        return next(filter(None, self.problems(spec, example)), None)


def _is_capped(spec: Spec) -> bool:
    return all(entity.max_count for entity in spec.entities.values())


def _has_flat_form(spec: Spec) -> bool:
    try:
        return spec.compile().padding.flat_dtype is not None
    except SpecError:  # an entity has no max_count, or no one dtype holds every array
        return False


def _round_trips(spec: Spec, raw: Raw) -> Problems:
    for way, copied in (("JSON", Spec.from_json(spec.to_json())), ("pickle", pickle.loads(pickle.dumps(spec)))):
        if copied != spec or hash(copied) != hash(spec):
            yield f"through {way} the spec becomes {copied!r}"
        yield difference(copied.compile().encode(raw), spec.compile().encode(raw), f"after {way}, observation")


def _decodes(spec: Spec, raw: Raw) -> Problems:
    encoder = spec.compile()
    observation = encoder.encode(raw)
    decoded = encoder.decode(observation)
    again = encoder.encode(decoded)
    for name, layout in spec.layout.rows.items():
        rows = [raw[name]] if name == GLOBAL else raw[name]
        for position, slot in enumerate(layout.slots):
            column, values = decoded[name][slot.name], values_of(slot)
            given = [row[position] for row in rows]
            yield values.difference([column] if name == GLOBAL else column, given, f"decoded {name}.{slot.name}")
            if not values.is_exact:  # scaling down and up again may move the last bit
                again[slot.key][..., *slot.where[1:]] = observation[slot.key][..., *slot.where[1:]]
    yield difference(again, observation, "decoded and encoded again, observation")


def _in_space(spec: Spec, raw: Raw) -> Problems:
    encoder = spec.compile()
    observation = encoder.encode(raw)
    forms: dict[str, Any] = {"ragged": (observation, observation_space(spec))}
    if _is_capped(spec):
        forms["padded"] = encoder.pad(observation), observation_space(spec, padded=True)
    if _has_flat_form(spec):
        forms["flat"] = encoder.flatten(observation), flat_observation_space(spec)
    for form, (value, space) in forms.items():
        yield None if space.contains(value) else f"the {form} observation {show(value)} is not in its space"


def _forms_agree(spec: Spec, raw: Raw) -> Problems:
    encode = spec.compile().encode
    expected = encode(raw)
    for name, entity in spec.entities.items():
        names = [feature.name for feature in entity.features]
        dicts = [dict(zip(reversed(names), reversed(row), strict=True)) for row in raw[name]]
        forms: dict[str, Any] = {"lists": map(list, raw[name]), "dicts": dicts}
        if names:
            forms["columns"] = {feature: [row[feature] for row in dicts] for feature in names}
        for form, rows in forms.items():
            yield difference(encode(raw | {name: rows}), expected, f"with {name!r} as {form}, observation")
        slots = spec.layout.rows[name].slots
        if defaults := {slot.name: slot.default() for slot in slots if slot.feature.default is not NO_DEFAULT}:
            left_out = [{key: value for key, value in row.items() if key not in defaults} for row in dicts]
            spelt_out = encode(raw | {name: [row | defaults for row in dicts]})
            yield difference(encode(raw | {name: left_out}), spelt_out, f"with {name!r} left to defaults, observation")
    for style in ID_STYLES:
        yield difference(encode(with_ids(spec, raw, repeat(style))), expected, f"with ids like {style(2)}, observation")


def _batch_equals_rows(spec: Spec, raws: list[Raw]) -> Problems:
    encoder = spec.compile()
    batch = encoder.encode_batch(raws)
    yield difference({key: len(part) for key, part in batch.items()}, dict.fromkeys(encoder.fields, len(raws)), "sizes")
    for number, raw in enumerate(raws):
        yield difference(tree.take(batch, number), encoder.encode(raw), f"item {number} of the batch")


def _fixed_shapes_invert(spec: Spec, raws: list[Raw]) -> Problems:
    encoder = spec.compile()
    batch = encoder.encode_batch(raws)
    pairs: list[Any] = [(encoder.pad, encoder.unpad)] * _is_capped(spec)
    pairs += [(encoder.flatten, encoder.unflatten)] * _has_flat_form(spec)
    for convert, restore in pairs:
        name, converted = convert.__name__, convert(batch)
        yield difference(restore(converted), batch, f"un{name}({name}(batch))")
        for number, observation in enumerate(map(encoder.encode, raws)):
            yield difference(convert(observation), tree.take(converted, number), f"{name}(observation {number})")
            yield difference(restore(convert(observation)), observation, f"un{name}({name}(observation {number}))")


def _refuses(spec: Spec, invalid: InvalidObservation) -> Problems:
    encoder = spec.compile()
    attempts: list[Any] = [(encoder.encode, invalid.raw), (encoder.encode_batch, [invalid.raw])]
    for encode, given in attempts:
        try:
            encode(given)
        except EncodeError as error:
            named = invalid.place in str(error) or show(invalid.place) in str(error)
            yield None if named else f"{encode.__name__} did not name {invalid.place}: {error}"
        else:
            yield f"{encode.__name__} accepted {invalid.place}, which breaks the rule {invalid.rule!r}"


def _raws_and_seeds(spec: Spec) -> st.SearchStrategy[tuple[Raw, int]]:
    return st.tuples(raw_observations(spec, playable=True), st.integers(0))


def _samples_fit(spec: Spec, example: tuple[Raw, int]) -> Problems:
    raw, seed = example
    space = observation_space(spec)
    space.seed(seed)
    yield None if space.contains(sample := space.sample()) else f"the sample {show(sample)} is not in its space"
    observation = spec.compile().encode(raw)
    sampled = sample_actions(spec, observation, seed)
    yield None if action_space(spec).contains(sampled) else f"the action {show(sampled)} is not in its space"
    # `make_legal` changes nothing of a draw that is legal and complete.
    drawn_action = tuple(tuple(np.ravel(part).tolist()) for part in sampled.values())
    yield difference(sampled, LegalChoices(spec, observation).make_legal(drawn_action), "the sampled action")


def _reads_back(spec: Spec, episode: GeneratedEpisode) -> Problems:
    with tempfile.TemporaryDirectory() as folder:
        with Recorder(episode.make_env(), folder) as env:
            env.reset(seed=episode.seed)
            for action in episode.actions:
                env.step(action)
        dataset = open_dataset(folder)
        steps = zip(episode.observations, [0.0, *episode.rewards], episode.infos, strict=True)
        results = [StepResult(observation, reward, False, False, info) for observation, reward, info in steps]
        results[-1] = results[-1]._replace(terminated=episode.terminated, truncated=episode.truncated)
        yield None if dataset.entity_spec == spec else f"the recording's spec is {dataset.entity_spec!r}"
        yield recording_difference(dataset, episode.seed, results, episode.actions)
        batch = spec.compile().encode_batch(episode.raw_observations)
        yield difference(dataset[0].observations, batch, "episode.observations")


LAWS = {
    "serialization": Law(raw_observations, _round_trips),
    "decoding": Law(raw_observations, _decodes),
    "spaces": Law(raw_observations, _in_space),
    "forms": Law(raw_observations, _forms_agree),
    "batches": Law(raw_batches, _batch_equals_rows),
    "padding": Law(raw_batches, _fixed_shapes_invert),
    "refusals": Law(invalid_observations, _refuses),
    "sampling": Law(_raws_and_seeds, _samples_fit),
    "recording": Law(episodes, _reads_back),
}
