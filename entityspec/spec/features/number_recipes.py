"""How a generated packer checks and stores numbers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from entityspec.spec.arrays import (
    INTEGER_CHARS,
    NUMERIC_CHARS,
    REAL_TYPES,
    Array,
    Shape,
    as_objects,
    components,
    is_numeric,
)
from entityspec.spec.features.base import Recipe, struct_code
from entityspec.spec.number_arrays import NumberArray
from entityspec.spec.numbers import NumberRule

_MAX_TABLE = 512  # integers with ready bytes
_MAX_VECTOR = 24  # NumPy is quicker for a longer one
_INTEGER_TYPES = frozenset({int, *(np.dtype(code).type for code in INTEGER_CHARS)})


def number_recipe(numbers: NumberArray) -> Recipe:
    shape, size = numbers.shape, numbers.size
    if size > _MAX_VECTOR:
        return Recipe([(f"{size * numbers.rule.dtype.itemsize}x", None)], convert_all=partial(convert_all, numbers))
    recipe = Recipe([])
    elements = [f"${{value}}_{element}" for element in range(size)] if shape else ["$value"]
    if shape:
        recipe.constants |= {"items": partial(_items, shape), "ndarray": np.ndarray, "numeric": NUMERIC_CHARS}
        items = "$items($value)"
        if len(shape) == 1:
            numeric = "type($value) is $ndarray and $value.dtype.char in $numeric"
            items = f"$value if type($value) is tuple else $value.tolist() if {numeric} else {items}"
        recipe.before.append(f"{', '.join(elements)}, = {items}")
    for number, element in enumerate(elements):
        number %= len(numbers.rules)
        (_add_integer if numbers.rule.integer else _add_float)(recipe, numbers.rules[number], number, element)
    return recipe


def _add_integer(recipe: Recipe, rule: NumberRule, number: int, value: str) -> None:
    if rule.high - rule.low < _MAX_TABLE and not rule.clip and rule.fits_float64:
        recipe.constants[f"table{number}"] = recipe.constants.get(f"table{number}") or _integer_table(rule)
        recipe.constants["reals"] = REAL_TYPES  # the table alone would take 1+0j for 1
        usual = "bool" if (rule.low, rule.high) == (0, 1) else "int"
        key = f"{value} if type({value}) is {usual} or type({value}) in $reals else None"
        recipe.pieces.append((f"{rule.dtype.itemsize}s", f"$table{number}[{key}]"))
        return
    recipe.constants |= {f"check{number}": rule.check, "integers": _INTEGER_TYPES}
    exact = f"type({value}) is int and {rule.low} <= {value} <= {rule.high}"
    plain = f"type({value}) in $integers and {rule.low} <= ({value} := int({value})) <= {rule.high}"
    _add_piece(recipe, rule, number, f"({value} if {exact} or {plain} else $check{number}({value}))")


def _add_float(recipe: Recipe, rule: NumberRule, number: int, value: str) -> None:
    recipe.reals.append(value)
    # A mapped value that merely rounds to a bound needs a clamp, which the careful path gives it.
    low, high = (rule.low, rule.high) if rule.is_mapped and not rule.clip else (rule.accept_low, rule.accept_high)
    if rule.bounded:
        recipe.conditions.append(f"{low!r} <= {value} and {value} <= {high!r}")
    if rule.clip:
        floor, ceiling = repr(rule.low), repr(rule.high)
        value = f"({floor} if {value} < {floor} else {ceiling} if {value} > {ceiling} else {value})"
    _add_piece(recipe, rule, number, value)


def _add_piece(recipe: Recipe, rule: NumberRule, number: int, value: str) -> None:
    # Python's logarithm may differ from NumPy's in the last bit. That shows in float64, and next to a bound.
    is_delicate = rule.log and (rule.dtype == np.float64 or (rule.normalize and rule.low != 0))
    held = "${value}_held"
    if rule.log:
        recipe.constants[f"log{number}"] = (lambda size: float(np.log1p(float(size)))) if is_delicate else math.log1p
        value = f"($log{number}({held}) if ({held} := {value}) >= 0 else -$log{number}(-{held}))"
    if rule.normalize:
        value = f"({value} - {rule.ends[0]!r}) / {rule.span!r}"
    if is_delicate:
        low, high = rule.stored_bounds
        value = f"({low!r} if ({held} := {value}) < {low!r} else {high!r} if {held} > {high!r} else {held})"
    recipe.pieces.append((struct_code(rule.dtype), value))


def _integer_table(rule: NumberRule) -> dict[int, bytes]:
    integers = range(int(rule.low), int(rule.high) + 1)
    stored = NumberArray([rule], ()).convert(np.array(integers, rule.plain_dtype))
    assert stored is not None
    return dict(zip(integers, stored.astype(rule.dtype).view(f"V{rule.dtype.itemsize}").tolist(), strict=True))


def _items(shape: Shape, value: Any) -> Sequence[object]:
    if len(shape) == 1 and type(value := value if type(value) is list else components(value)) is list:
        return value
    array = value if type(value) is np.ndarray and is_numeric(value) else as_objects(value, len(shape))
    if array.shape != shape:
        raise ValueError
    return array.ravel().tolist()


def convert_all(numbers: NumberArray, vectors: Sequence[object]) -> Array:
    # NumPy would look under the mask of an array within a list.
    plain = ({np.ndarray, list, tuple} if len(numbers.shape) == 1 else {np.ndarray}).issuperset(map(type, vectors))
    objects = None if plain else as_objects(vectors, 1 + len(numbers.shape))
    if objects is not None and not REAL_TYPES.issuperset(map(type, objects.ravel())):
        raise TypeError
    array = np.array(vectors if objects is None else objects.tolist())
    # Stacking integers beside floats would round the largest of them.
    exact = numbers.fits_float64 or array.dtype.kind != "f"
    if not (exact and is_numeric(array) and array.shape[1:] == numbers.shape):
        raise ValueError
    if (values := numbers.convert(array.reshape(len(array), -1))) is None:
        raise ValueError
    return values
