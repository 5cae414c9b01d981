"""Later versions of a generated spec, and a raw observation as the later game would give it."""

import numpy as np
from hypothesis import strategies as st

import entityspec as es

WIDER = {"float16": "float32", "float32": "float64", "int8": "int16", "uint8": "int16", "int16": "int32"}
ADDED = [
    (es.Scalar("added", 0, 9, integer=True, default=7), 7),
    (es.Tags("added", ["a", "b"], default={"b"}), {"b"}),
    (es.Grid("added", 2, categories=["a", "b"], default="b"), ["b", "b"]),
    (es.Vector("added", 2, integer=True, optional=True), None),
    (es.Ref("added", "newcomer", optional=True), None),
]


@st.composite
def grown_specs(draw, spec):
    def shuffled(items):
        return draw(st.permutations(list(items)))

    def features(old):
        added = draw(st.lists(st.sampled_from([feature for feature, _ in ADDED]), max_size=1))
        return shuffled([*(grown_feature(draw, feature) for feature in old), *added])

    entities = {"newcomer": es.Entity(es.Flag("x"), max_count=2)}
    for name, entity in spec.entities.items():
        max_count = entity.max_count and entity.max_count + draw(st.integers(0, 2))
        entities[name] = es.Entity(*features(entity.features), max_count=max_count)

    recruits = ["newcomer"] * draw(st.booleans())
    actions = {name: grown_action(draw, action, recruits) for name, action in spec.actions.items()}
    return es.Spec(
        dict(shuffled(entities.items())),
        globals=features(spec.globals),
        actions=dict(shuffled(actions.items())),
        dtype=draw(st.sampled_from([spec.dtype, WIDER.get(spec.dtype.name, spec.dtype)])),
    )


def more_labels(categories):
    if categories.is_numbered:
        return range(categories.labels.start - 1, categories.labels.stop + 1)
    return ["new", *reversed(categories.values)]


def grown_feature(draw, feature):
    arguments = feature.arguments()
    key = "labels" if isinstance(feature, es.Tags) else "categories"
    labels = arguments.get(key)
    if labels and draw(st.booleans()):
        arguments[key] = more_labels(labels)
    if isinstance(feature, es.Categorical) and len(labels) < 100:
        arguments["encoding"] = draw(st.sampled_from(["one_hot", "index"]))
    if "low" in arguments and not (feature.clip or feature.normalize) and draw(st.booleans()):
        arguments |= {"low": None, "high": None}
    if isinstance(feature, es.Ref) and not isinstance(feature.target, str):
        arguments["target"] = draw(st.permutations([*feature.target, "newcomer"]))
    if not (labels and None in labels.values[:9]) and draw(st.booleans()):
        arguments["optional"] = True
    return type(feature)(**arguments)


def grown_action(draw, action, recruits):
    arguments = action.arguments()
    if isinstance(action.actors, tuple):
        # One with a `when` may have only actors that make those choices too, so it gets no new ones.
        arguments["actors"] = draw(st.permutations([*action.actors, *([] if action.when else recruits)]))
    if isinstance(action, es.Choice) and draw(st.booleans()):
        arguments["choices"] = more_labels(action.choices)
    if isinstance(action, es.Select):
        arguments["targets"] = draw(st.permutations([*action.targets, "newcomer"]))
        arguments["optional"] |= draw(st.booleans())
    if "masked" in arguments:
        arguments["masked"] |= draw(st.booleans())
    return type(action)(**arguments)


def grown_raw(old, new, raw):
    grown = {}
    for name, entity in new.entities.items():
        if name in old.entities:
            grown[name] = [grown_row(old.entities[name].features, entity.features, row) for row in raw[name]]
    if new.globals:
        grown["global"] = grown_row(old.globals, new.globals, raw.get("global", ()))
    for name, action in new.actions.items():
        if action.masked:
            grown[f"{name}_mask"] = grown_mask(old.actions[name], action, raw, raw.get(f"{name}_mask"))
    return grown


def grown_row(old_features, new_features, row):
    values = {feature.name: value for feature, value in zip(old_features, row, strict=True)}
    return tuple(values[each.name] if each.name in values else dict(ADDED)[each] for each in new_features)


def grown_mask(old, new, raw, mask):
    """Whatever was legal for an actor stays so, and nothing else is."""

    def rows_of(entities):
        names = [entities] if isinstance(entities, str) else entities
        return [(name, row) for name in names for row in range(len(raw.get(name, ())))] if names else [None]

    def places(old_items, new_items):
        numbers = {item: number for number, item in enumerate(old_items)}
        return [numbers.get(item, -1) for item in new_items]

    options = [list(each.choices) if isinstance(each, es.Choice) else rows_of(each.targets) for each in (old, new)]
    was_legal = np.zeros((len(rows_of(old.actors)), len(options[0]) + 1), bool)  # the last column is for what is new
    was_legal[:, :-1] = True if mask is None else mask
    legal = was_legal[places(rows_of(old.actors), rows_of(new.actors))][:, places(*options)]
    return legal if new.actors else legal[0]


def rotated(names):
    names = list(names)
    return dict(zip(names, names[1:] + names[:1], strict=True))


def with_rotated_names(spec):
    """The same spec, where each entity, feature and action has the name of the next."""
    entities, actions, renamed = rotated(spec.entities), rotated(spec.actions), {}

    def again(part, **changes):
        arguments = part.arguments() | changes
        for key in arguments.keys() & {"target", "targets", "actors"}:
            given = arguments[key]
            arguments[key] = given and (entities[given] if isinstance(given, str) else [*map(entities.get, given)])
        return type(part)(**arguments)

    def features(owner, declared):
        names = rotated(feature.name for feature in declared)
        renamed.update({f"{owner}.{old}": new for old, new in names.items()})
        return [again(feature, name=names[feature.name]) for feature in declared]

    return spec.replace(
        entities={
            entities[name]: es.Entity(*features(name, entity.features), max_count=entity.max_count)
            for name, entity in spec.entities.items()
        },
        globals=features("global", spec.globals),
        actions={
            actions[name]: again(
                action,
                when={
                    actions[other]: [*map(entities.get, labels)] if spec.layout.actions[other].targets else [*labels]
                    for other, labels in action.when or ()
                },
            )
            for name, action in spec.actions.items()
        },
        renamed=renamed | entities | actions,
    )
