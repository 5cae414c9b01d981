"""The one walk over Gymnasium spaces, which gives a column and a description, and the way back."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from entityspec.env.ragged_spaces import RaggedSpace
from entityspec.errors import RecordingError, show
from entityspec.recording.format.array_columns import ArrayColumn, Convert, IntegerColumn, RaggedColumn
from entityspec.recording.format.columns import UNSIZED, Column, GroupColumn, PlainColumn, SpaceWarning, as_sequence
from entityspec.recording.format.values import Unstorable

MAX_SPACE_NESTING = 64


class CustomSpace(spaces.Space[Any]):
    """Stands for a space that Gymnasium does not have: a recording holds only the name of its class."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def contains(self, x: Any) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomSpace) and other.name == self.name

    def __repr__(self) -> str:
        return f"CustomSpace({self.name!r})"


def walk(space: Any, field: str, convert: Convert, depth: int = 0) -> tuple[Column, dict[str, Any]]:
    """The column that stores values of `space`, and plain data from which `rebuild` makes it again."""
    if depth > MAX_SPACE_NESTING or not isinstance(space, spaces.Space):
        raise RecordingError(
            f"the space of {field} is {show(type(space))} at depth {depth}: expected a gymnasium.Space, "
            f"nested at most {MAX_SPACE_NESTING} deep"
        )
    inner = partial(walk, convert=convert, depth=depth + 1)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_dict = isinstance(space, spaces.Dict)
        children: Any = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        walked = {key: inner(child, f"{field}[{show(key)}]") for key, child in children}
        group = GroupColumn(field, {key: column for key, (column, _) in walked.items()}, dict if is_dict else tuple)
        described = {key: description for key, (_, description) in walked.items()}
        if is_dict:
            return group, {"type": "Dict", "spaces": described}
        return group, {"type": "Tuple", "spaces": list(described.values())}
    if isinstance(space, RaggedSpace):  # as FrameStackObservation makes of entity rows
        space = spaces.Sequence(space.rows)
    if isinstance(space, spaces.Sequence):
        item, described = inner(space.feature_space, field)
        description = {"type": "Sequence", "space": described, "stack": bool(space.stack)}
        if space.stack and isinstance(item, ArrayColumn) and not isinstance(item, RaggedColumn):
            max_count = getattr(space, "max_count", None)
            return RaggedColumn(item, max_count), description | {"max_count": max_count}
        return PlainColumn(field, partial(_inspect_items, item, stacked=space.stack)), description
    if isinstance(space, spaces.OneOf):
        options, descriptions = zip(*[inner(child, f"{field}[1]") for child in space.spaces], strict=True)
        description = {"type": "OneOf", "spaces": list(descriptions)}
        return PlainColumn(field, partial(_inspect_one_of, field, options)), description
    if isinstance(space, spaces.Graph):
        nodes, node_space = inner(space.node_space, f"{field}.nodes")
        edges, edge_space = (None, None) if space.edge_space is None else inner(space.edge_space, f"{field}.edges")
        description = {"type": "Graph", "nodes": node_space, "edges": edge_space}
        return PlainColumn(field, partial(_inspect_graph, field, nodes, edges)), description
    return _leaf(space, field, convert)


def _leaf(space: Any, field: str, convert: Convert) -> tuple[Column, dict[str, Any]]:
    if isinstance(space, spaces.Box):
        if convert == "if exact" and space.low.dtype.kind == "f":
            convert = "never"
        description: dict[str, Any] = {"type": "Box", "low": space.low, "high": space.high}
        if space.low.dtype.kind != "f" and not space.is_bounded():  # integers have no infinity that would show it
            description["bounded"] = np.array([space.bounded_below, space.bounded_above])
        return ArrayColumn(field, space.low, space.high, convert), description
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = np.asarray(space.start, space.dtype), np.asarray(space.start + (count - 1), space.dtype)
        if isinstance(space, spaces.Discrete):
            return IntegerColumn(field, low, high), {"type": "Discrete", "low": low, "high": high}
        return ArrayColumn(field, low, high, "exact"), {"type": "MultiDiscrete", "low": low, "high": high}
    if isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8)
        flat = not isinstance(space.n, tuple)  # Gymnasium tells MultiBinary(3) from MultiBinary([3])
        return ArrayColumn(field, low, high, "exact"), {"type": "MultiBinary", "low": low, "flat": flat}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        description = {"type": "Text", **lengths, "charset": "".join(space.character_list)}
    else:
        name = space.name if isinstance(space, CustomSpace) else type(space).__qualname__
        description = {"type": "Custom", "name": name}
    return PlainColumn(field, partial(_inspect_by_contains, field, space)), description


def rebuild(description: dict[str, Any]) -> spaces.Space[Any]:
    """The space that `walk` described. Raises one of `values.MALFORMED` for other data."""
    return _BUILDERS[description["type"]](**{key: description[key] for key in description.keys() - {"type"}})


def comparable(description: object) -> object:
    """A description without the details in which the files of a dataset may differ.

    They do not change which values are in the space, and files of the first release lack them.
    """
    match description:
        case {"type": "Text", "charset": str(charset), **rest}:
            return {"Text": {"charset": "".join(sorted(set(charset))), **rest}}
        case {"type": "Box", "low": low, "high": high}:
            return {"Box": {"low": low, "high": high}}
        case {"type": str(kind), **rest}:  # under its type, so that two types show as such
            return {kind: comparable(rest)}
        case dict():
            return {key: comparable(value) for key, value in description.items()}
        case list():
            return list(map(comparable, description))
    return description


def _box(low: Any, high: Any, bounded: Any = None) -> spaces.Space[Any]:
    box = spaces.Box(low, high, low.shape, low.dtype)
    if bounded is not None:
        bounded = bounded.astype(bool).reshape(2, *low.shape)
        box.bounded_below, box.bounded_above = bounded[0, ...], bounded[1, ...]
    return box


def _sequence(space: Any, stack: bool, max_count: int | None = None) -> spaces.Space[Any]:
    sequence = spaces.Sequence(rebuild(space), stack=stack)
    sequence.max_count = max_count  # type: ignore[attr-defined]
    return sequence


def _discrete(low: Any, high: Any) -> spaces.Space[Any]:
    dtype = {} if low.dtype == np.int64 else {"dtype": low.dtype}  # Gymnasium 1.2.0 has no such keyword
    return spaces.Discrete(int(high) - int(low) + 1, start=int(low), **dtype)


_Dict, _Tuple, _OneOf = spaces.Dict, spaces.Tuple, spaces.OneOf
_BUILDERS: dict[str, Callable[..., spaces.Space[Any]]] = {
    "Box": _box,
    "Discrete": _discrete,
    "MultiDiscrete": lambda low, high: spaces.MultiDiscrete(high - low + 1, low.dtype, start=low),
    "MultiBinary": lambda low, flat: spaces.MultiBinary(len(low) if flat else low.shape),
    "Text": spaces.Text,
    "Dict": lambda spaces: _Dict([(key, rebuild(child)) for key, child in spaces.items()]),
    "Tuple": lambda spaces: _Tuple(map(rebuild, spaces)),
    "OneOf": lambda spaces: _OneOf([rebuild(child) for child in spaces]),
    "Sequence": _sequence,
    "Graph": lambda nodes, edges: spaces.Graph(rebuild(nodes), edges and rebuild(edges)),
    "Custom": CustomSpace,
}


def inspect_snapshots(column: Column, snapshots: Sequence[Any]) -> list[SpaceWarning]:
    if snapshots is UNSIZED or not snapshots:
        return []
    return column.check(column.pack(snapshots), len(snapshots))


def _inspect_items(item: Column, value: Any, stacked: bool) -> list[SpaceWarning]:
    snapshots = item.split(value) if stacked else list(map(item.snapshot, as_sequence(value, item.field)))
    return inspect_snapshots(item, snapshots)


def _inspect_one_of(field: str, options: Sequence[Column], value: Any) -> list[SpaceWarning]:
    match value:
        case (int() | np.integer() as index, chosen) if 0 <= index < len(options):
            option = options[int(index)]
            return inspect_snapshots(option, [option.snapshot(chosen)])
    raise Unstorable(f"{field} = {show(value)}: expected (an index below {len(options)}, a value of that space)")


def _inspect_graph(field: str, nodes: Column, edges: Column | None, value: Any) -> Iterator[SpaceWarning]:
    if not isinstance(value, spaces.GraphInstance):
        raise Unstorable(f"{field} = {show(value)}: expected a gymnasium.spaces.GraphInstance")
    node_snapshots = nodes.split(value.nodes)
    yield from inspect_snapshots(nodes, node_snapshots)
    if value.edges is None and value.edge_links is None:
        return
    if edges is None:
        raise Unstorable(f"{field} has edges, and its space has none (give the Graph an edge_space)")
    edge_snapshots = edges.split(value.edges)
    yield from inspect_snapshots(edges, edge_snapshots)
    # A batch of empty dicts or tuples does not show how many there are.
    counted = as_sequence(value.edge_links, f"{field}.edge_links") if edge_snapshots is UNSIZED else edge_snapshots
    node_count = np.iinfo(np.int64).max if node_snapshots is UNSIZED else len(node_snapshots)
    last_node = np.full((len(counted), 2), node_count - 1)
    links = ArrayColumn(f"{field}.edge_links", np.zeros_like(last_node), last_node, "exact")
    yield from inspect_snapshots(links, [links.snapshot(value.edge_links)])


def _inspect_by_contains(field: str, space: spaces.Space[Any], value: Any) -> Iterator[SpaceWarning]:
    if isinstance(space, spaces.Text) and not isinstance(value, str):
        raise Unstorable(f"{field} = {show(value)}: expected text (mend the value or its space)")
    try:
        inside = space.contains(value)
    except NotImplementedError:
        return
    except Exception:  # a custom space is free to choke on a value that is not in it
        inside = False
    if not inside:
        yield SpaceWarning(field, f"holds {show(value)}, which is not in its {type(space).__name__}")
