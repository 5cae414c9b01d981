"""Turns raw observations into the columns of all envs, in the plainest way, for tests to compare the two forms."""

import numpy as np

import entityspec as es

EVERY_KIND = es.Spec(
    {
        "unit": es.Entity(
            es.Scalar("x", 0, 9),
            es.Scalar("cooldown", 0, 9, optional=True),
            es.Vector("speed", 2, -1, 1),
            es.Categorical("kind", ["ant", "bee"]),
            es.Categorical("item", 300, encoding="index"),
            es.Tags("status", ["stunned", "burning"]),
            es.Ref("holding", "item", optional=True),
            es.Grid("view", (2, 2), categories=["grass", "wall"]),
            max_count=3,
        ),
        "tower": es.Entity(
            es.Flag("lit"),
            es.Ref("aim", "tower"),
            es.Angle("heading", 360),
            es.Scalar("gold", scale="log"),
            max_count=2,
        ),
        "item": es.Entity(max_count=3),
    },
    globals=["time", es.Ref("leader", "unit", optional=True), es.Grid("pixels", (2, 3), dtype=np.uint8)],
    actions={
        "order": es.Choice(["move", "attack", "wait"], actors=["unit", "tower"], masked=True, can_idle=True),
        "target": es.Select(
            actors=["tower", "unit"], targets=["item", "unit"], masked=True, optional=True, when={"order": "attack"}
        ),
        "buy": es.Select(targets=["item"], can_idle=True),
        "pass": es.Select(targets=["tower"], masked=True, optional=True),
        "shop": es.Choice(3, masked=True),
        "thrust": es.Continuous(2, [-1, 0], [1, 5], actors="unit", clip=True, when={"order": "move"}),
        "wind": es.Continuous(1, -1, 1),
    },
)


def as_columns(spec, batch, rng, forms, make_id=None):
    """The columns that encode to `batch`, and by entity what each env calls its rows.

    `forms` has "lengths" or "present" for each entity. Slots are drawn from `rng`, and empty ones hold rubbish.
    `make_id` turns a row's number into its id.
    """
    size, columns = len(next(iter(batch.values()))), spec.compile().decode_columns(batch)
    slots, names, widths = {}, {}, {}
    for name in spec.entities:
        counts, is_slotted = batch[name].lengths.tolist(), forms[name] == "present"
        widths[name] = max(counts, default=0) + 2 if is_slotted else spec.entities[name].max_count
        slots[name] = [sorted(rng.permutation(widths[name])[:n].tolist()) if is_slotted else range(n) for n in counts]
        names[name] = [[*map(make_id, range(len(each)))] if make_id else [*each] for each in slots[name]]

    def present(name):
        return np.array([[slot in each for slot in range(widths[name])] for each in slots[name]], bool).reshape(
            size, -1
        )

    def in_slots(column, flags):
        array = np.full((*flags.shape, *column.shape[1:]), np.nan if column.dtype.kind == "f" else 1).astype(
            column.dtype
        )
        array = np.ma.array(array) if np.ma.isMaskedArray(column) else array
        array[flags] = column
        return array

    raw = {}
    for name, layout in spec.layout.rows.items():
        envs = np.arange(size).repeat(1 if name == "global" else batch[name].lengths)
        for slot in (slot for slot in layout.slots if slot.targets and not slot.refers_to):
            pairs = zip(envs, columns[name][slot.name].tolist(), strict=True)
            columns[name][slot.name] = np.fromiter((x and (x[0], names[x[0]][env][x[1]]) for env, x in pairs), object)
        for slot in (slot for slot in layout.slots if slot.refers_to):
            rows, own = columns[name][slot.name].tolist(), names[slot.refers_to]
            ids = np.array(
                [(make_id or int)(0) if row is None else own[env][row] for env, row in zip(envs, rows, strict=True)]
            )
            columns[name][slot.name] = np.ma.array(ids, mask=[row is None for row in rows])
        if name == "global":
            raw[name] = columns[name]
            continue
        ids = np.array([each for env in names[name] for each in env]) if make_id else None
        if forms[name] == "lengths":
            raw[name] = es.Rows(columns[name], ids, lengths=batch[name].lengths)
        else:
            flags = present(name)
            slotted = {key: in_slots(column, flags) for key, column in columns[name].items()}
            raw[name] = es.Rows(slotted, ids if ids is None else in_slots(ids, flags), present=flags)
    for action in spec.layout.masked:
        rows = []
        for env in range(size):
            for encoded in batch[action.mask_key][env].reshape(-1, action.size):
                row = [] if action.targets else encoded
                for target, first in action.targets.items():
                    own = slots[target][env]
                    row += [encoded[first + own.index(slot)] if slot in own else True for slot in range(widths[target])]
                rows.append(row)
        mask = np.array(rows, bool).reshape(len(rows), sum(map(widths.get, action.targets)) or action.size)
        if action.actors and all(forms[name] == "present" for name in action.actors):
            mask = in_slots(mask, np.hstack([present(name) for name in action.actors]))
        raw[action.mask_key] = mask
    return raw, names


def random_batch(spec, size, rng):
    space = es.observation_space(spec)
    space.seed(int(rng.integers(2**32)))
    return es.tree.concatenate(batch_of_one(spec, space.sample()) for _ in range(size))


def batch_of_one(spec, observation):
    return spec.compile().encode_batch([spec.compile().decode(observation)])
