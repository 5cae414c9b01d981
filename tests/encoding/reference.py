"""A plain encoder, written from the docs alone, and every form in which rows can be given."""

import collections
import math
import types

import numpy as np
import pandas as pd

import entityspec as es


def encode_value(feature, value):
    if isinstance(feature, es.Categorical):
        position = list(feature.categories).index(value)
        return [int(position == each) for each in range(len(feature.categories))]
    if isinstance(feature, es.Flag):
        return [int(value)]
    numbers = np.array(value, object).ravel().tolist()
    if feature.clip or feature.normalize:
        numbers = [min(max(number, feature.low), feature.high) for number in numbers]
    if feature.normalize:
        numbers = [(number - float(feature.low)) / (float(feature.high) - float(feature.low)) for number in numbers]
    return numbers if feature.integer and not feature.normalize else [float(number) for number in numbers]


def encode_rows(name, features, rows, dtype):
    is_index = [getattr(feature, "encoding", None) == "index" for feature in features]
    table = [
        [
            number
            for feature, value, index in zip(features, row, is_index, strict=True)
            if not index
            for number in encode_value(feature, value)
        ]
        for row in rows
    ]
    arrays = {name: np.array(table, dtype).reshape(len(rows), es.Entity(*features).width)}
    for column, feature in enumerate(features):
        if is_index[column]:
            positions = [feature.categories.values.index(row[column]) for row in rows]
            arrays[f"{name}_{feature.name}"] = np.array(positions, "i4" if len(feature.categories) <= 2**31 else "i8")
    return arrays


def array_column(values):
    """The array that a user would hold, where NumPy can hold these values unchanged."""
    if all(isinstance(value, np.ndarray | list) for value in values) and len({np.shape(v) for v in values}) == 1:
        elements = np.array(values, object)
        return array_column(elements.ravel().tolist()).reshape(elements.shape)
    kinds = {type(value) for value in values}
    if kinds in ({float}, {bool}, {str}) or (kinds == {int} and all(abs(value) < 2**63 for value in values)):
        return np.array(values)
    return np.fromiter(values, object, len(values))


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
