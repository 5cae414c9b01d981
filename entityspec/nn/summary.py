"""What `print(policy)` says: what each actor can see, and what was assumed."""

from entityspec.nn.conditions import followed
from entityspec.nn.network import EntityNetwork
from entityspec.nn.positions import SIDE
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.layout import GLOBAL


def summary_of(network: EntityNetwork) -> str:
    options, spec = network.options, network.spec
    weights = sum(each.numel() for each in network.parameters())
    lines = [f"EntityPolicy: {weights:,} weights, width {options.width}, layers {options.layers}", *_placement(network)]
    for name in [*dict.fromkeys([*network.acting, *([] if network.transformer else network.readers)])]:
        lines += [
            f"each {name} sees" if name != GLOBAL else "the globals' position sees",
            *_indented(_sight(network, name)),
        ]
    summary = f", and a summary of {', '.join(spec.entities)}" if spec.entities else ""
    whole = [
        f"the globals{summary}",
        "every row, by attention" if network.transformer else f"what {', '.join(network.readers)} see",
    ]
    whole += [f"a memory of {options.memory} numbers"] * bool(options.memory)
    lines += ["global actions and the value see", *_indented(whole)]
    lines += [
        f"{name} also sees {told}" for name, each in spec.layout.actions.items() if (told := _told(network, each))
    ]
    if network.hiding:
        lines.append(f"rows of {', '.join(network.hiding)} that are {options.hide} reach only the value")
    return "\n  ".join(lines)


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _placement(network: EntityNetwork) -> list[str]:
    if not (positions := network.positions):
        return ["no positions (if there are some, name their features with position=)"]
    grids = {name: reader.ground for name, reader in network.grounds.items()}
    placed = {name: tuple(each) for name, each in positions.placed.items()}
    lines = network.spec.placement(network.options.position)._replace(entities=placed, grids=grids).describe()
    if others := [name for name in network.spec.entities if name not in placed]:
        lines.append(f"no position: {', '.join(others)}")
    slots = network.spec.layout.rows[GLOBAL].slots if GLOBAL in network.spec.layout.rows else ()
    if pictures := [slot.name for slot in slots if len(slot.shape) > 1 and slot.name not in grids]:
        lines.append(f"not under the positions: {', '.join(pictures)} (if it is a map, declare its axes=)")
    lines.append(f"a cell is {' x '.join(f'{each:.3g}' for each in positions.cell)}")
    return lines + [f"rows know their offset from {network.options.center}"] * bool(network.options.center)


def _sight(network: EntityNetwork, entity: str) -> list[str]:
    relations, is_placed = network.relations, entity in network.located
    lines = ["its own features, and the globals with their summary" + " and memory" * bool(network.memory)]
    if network.transformer:
        lines.append("every row, by attention")
    else:
        search = network.search
        few = [name for name in network.sources if search.is_few(name)]
        many = [name for name in network.sources if name not in few]
        lines += [f"every {', '.join(few)}" + ", at its offset" * is_placed] * bool(few)
        for name in many:
            if is_placed and network.positions and name in network.positions.placed:
                lines.append(f"the nearest {search.most} of {name}, at their offsets")
            else:
                lines.append(f"every {name} if there are at most {search.most}, or else only their summary")
        lines += [f"which of those share its {name}" for name, slots in relations.shared.items() if entity in slots]
        lines += [f"which of those is its {slot.name}" for name, slot in relations.refs if name == entity]
    lines += [f"the {SIDE} x {SIDE} cells of {name} around it" for name, _ in network.grounds.items() if is_placed]
    links = (link for _, own in network.links.items() for _, link in own.items() if entity in link.slot.targets)
    return lines + [f"each {link.entity} whose {link.slot.name} it is" for link in links]


def _told(network: EntityNetwork, action: ActionLayout) -> str:
    parts = [f"what {name} chose" for name in followed(action)]
    return ", and ".join(parts + ["how each target stands to its actor"] * network.sees_targets(action))
