"""A plain encoder, written from the docs alone, and every form in which rows can be given."""

import collections
import math
import types

import numpy as np
import pandas as pd

import entityspec as es


def encode_numbers(feature, value, dtype):
    numbers = np.array(value, object).ravel().tolist()
    lows, highs = (np.broadcast_to(np.array(end, object), feature.shape).ravel() for end in (feature.low, feature.high))
    encoded = []
    for number, low, high in zip(numbers, lows, highs, strict=True):
        if feature.clip or feature.normalize or feature.scale == "log":
            number = min(max(number, low), high)
        if feature.scale == "log":
            number, low, high = (math.copysign(np.log1p(float(abs(each))), each) for each in (number, low, high))
        if feature.normalize:
            number = (number - float(low)) / (float(high) - float(low))
        encoded.append(float(number) if np.dtype(dtype).kind == "f" else number)
    return encoded


def encode_label(feature, label):
    position = feature.categories.values.index(label)
    if feature.encoding == "index":
        return [position]
    return [0] * position + [1] + [0] * (len(feature.categories) - position - 1)


def encode_value(feature, value, dtype):
    """The numbers that stand for a value which is there, in C order. A reference is its stored number."""
    if isinstance(feature, es.Angle):
        radians = value % feature.period % feature.period * (math.tau / feature.period)
        return [np.cos(radians), np.sin(radians)]
    if isinstance(feature, es.Flag | es.Ref):
        return [int(value)]
    if isinstance(feature, es.Tags):
        return [int(label in value) for label in feature.labels]
    if isinstance(feature, es.Categorical | es.Grid) and feature.categories:
        cells = np.array(value, object).ravel() if feature.shape else [value]
        return [number for cell in cells for number in encode_label(feature, cell)]
    return encode_numbers(feature, value, dtype)


def own_array(feature, dtype):
    """The shape of a row and the dtype, for a feature with an array of its own, or else None."""
    encoding = getattr(feature, "encoding", None)
    if encoding == "index":
        return feature.shape, getattr(feature, "dtype", None) or ("i4" if len(feature.categories) <= 2**31 else "i8")
    if isinstance(feature, es.Grid):
        return feature.shape + ((len(feature.categories),) if encoding else ()), feature.dtype or dtype
    return ((), "i4") if isinstance(feature, es.Ref) else None


def numbered(feature, value, max_counts):
    """The number of a reference to several entities. Any other value stays as it is."""
    if value is None or not isinstance(feature, es.Ref) or isinstance(feature.target, str):
        return value
    return value[1] + sum(max_counts[earlier] for earlier in feature.target[: feature.target.index(value[0])])


def encode_rows(name, features, rows, dtype, max_counts=None):
    rows = [[numbered(*each, max_counts) for each in zip(features, row, strict=True)] for row in rows]
    table, own_arrays = [[] for _ in rows], {}
    for position, feature in enumerate(features):
        own = own_array(feature, dtype)
        shape, own_dtype = own or ((feature.width,), dtype)
        is_there = [row[position] is not None or not feature.optional for row in rows]
        absent = [-1] if isinstance(feature, es.Ref) else [0] * math.prod(shape)
        column = [
            encode_value(feature, row[position], own_dtype) if there else absent
            for row, there in zip(rows, is_there, strict=True)
        ]
        if own:
            own_arrays[f"{name}_{feature.name}"] = np.array(column, own_dtype).reshape(len(rows), *shape)
        for numbers, value, there in zip(table, column, is_there, strict=True):
            numbers += [] if own else value
            numbers += [int(there)] if feature.optional and not isinstance(feature, es.Ref) else []
    return {name: np.array(table, dtype).reshape(len(rows), es.Entity(*features).width)} | own_arrays


def array_column(values):
    """The array that a user would hold, where NumPy can hold these values unchanged."""
    if all(isinstance(value, np.ndarray | list) for value in values) and len({np.shape(v) for v in values}) == 1:
        elements = np.array(values, object)
        return array_column(elements.ravel().tolist()).reshape(elements.shape)
    kinds = {type(value) for value in values}
    if kinds in ({float}, {bool}, {str}) or (kinds == {int} and all(abs(value) < 2**63 for value in values)):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def masked_column(feature, values):
    """An optional feature's column, with masked elements for None, and another row's value under the mask."""
    present = [value for value in values if value is not None]
    if not feature.optional or not present:
        return array_column(values)
    column = np.ma.array(array_column([present[0] if value is None else value for value in values]))
    column[[value is None for value in values]] = np.ma.masked
    return column


def numpy_scalar(value):
    return array_column([value])[0]


def forms(features, rows):
    """The same rows in every form, by name."""
    names = [feature.name for feature in features]
    dicts = [dict(zip(names, row, strict=True)) for row in rows]
    lists = {name: [row[name] for row in dicts] for name in names}
    arrays = {name: array_column(values) for name, values in lists.items()}
    yield "tuples", [tuple(row) for row in rows]
    yield "lists", tuple(list(row) for row in rows)
    yield "generator", (tuple(row) for row in rows)
    yield "numpy scalars", [tuple(map(numpy_scalar, row)) for row in rows]
    yield "reordered dicts", [dict(reversed(row.items())) for row in dicts]
    yield "mappings", [collections.OrderedDict(row, other=1) for row in dicts]
    yield "objects", [types.SimpleNamespace(**row) for row in dicts]
    yield "mixed", [row if number % 2 else tuple(row.values()) for number, row in enumerate(dicts)]
    yield "with ids", es.Rows(dicts, ids=range(len(rows)))
    yield "columns of lists", lists
    yield "columns of arrays", dict(reversed(arrays.items()))
    yield "strided columns", {name: array.repeat(2, axis=0)[::2] for name, array in arrays.items()}
    structured = np.empty(len(rows), [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()][::-1])
    for name, array in arrays.items():
        structured[name] = array
    yield "structured", structured
    yield "structured rows", list(structured)
    yield "data frame", pd.DataFrame({name: pd.Series(list(array), dtype=object) for name, array in arrays.items()})
    if any(feature.optional for feature in features):
        masked = {feature.name: masked_column(feature, lists[feature.name]) for feature in features}
        yield "masked columns", masked
        yield "masked rows", list(zip(*masked.values(), strict=True))
    numeric = all(array.dtype.kind in "biuf" for array in arrays.values())
    if rows and numeric and all(abs(array).max() < 2**53 for array in arrays.values() if array.dtype.kind == "i"):
        matrix = np.hstack([array.reshape(len(rows), math.prod(array.shape[1:])) for array in arrays.values()])
        yield "matrix", matrix
        yield "fortran matrix, other byte order", np.asfortranarray(matrix.astype(matrix.dtype.newbyteorder()))
        yield "rows of a matrix", list(matrix)


def assert_same(actual, expected, note=""):
    assert list(actual) == list(expected), note
    for key, array in expected.items():
        got = actual[key]
        if isinstance(array, es.Ragged):
            np.testing.assert_array_equal(got.offsets, array.offsets, err_msg=note)
            got, array = got.values, array.values
        np.testing.assert_array_equal(got, array, err_msg=f"{key} {note}", strict=True)
        assert got.flags.c_contiguous, note
        assert got.flags.writeable, note
