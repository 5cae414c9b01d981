"""Tables and tensors of other libraries give what plain data gives."""

import numpy as np
import pandas as pd
import pytest

import entityspec as es

KINDS = es.Spec({"unit": es.Entity(es.Categorical("kind", [1, 2, "a", "b", None]), "x")}).compile()


@pytest.mark.parametrize("kinds", [["a", None, "b"], [1, None, 2]])
def test_a_null_is_the_label_none(kinds):
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    columns = {"kind": kinds, "x": [0.5] * 3}
    coded = pa.table(columns | {"kind": pa.array(kinds).dictionary_encode()})
    for table in (pa.table(columns), coded, pl.DataFrame(columns), pd.DataFrame(columns)):
        assert KINDS.encode({"unit": table})["unit"].tolist() == KINDS.encode({"unit": columns})["unit"].tolist()
    with pytest.raises(es.EncodeError, match=r"unit\[1\].x = None"):
        KINDS.encode({"unit": pa.table({"kind": kinds, "x": pa.array([1.5, None, 2.5]).dictionary_encode()})})


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    encoder = es.Spec({"unit": es.Entity("size", es.Categorical("type", 3))}).compile()
    tensor = torch.tensor([[0.5, 2]], requires_grad=True)
    columns = {"size": tensor[:, 0], "type": tensor[:, 1]}
    for rows in (tensor, tensor.bfloat16(), list(tensor), columns, [(torch.tensor(0.5), torch.tensor(2))]):
        assert encoder.encode({"unit": rows})["unit"].tolist() == [[0.5, 0, 0, 1]]
    assert es.Ragged(tensor, torch.tensor([0, 1]))[0].tolist() == [[0.5, 2]]


@pytest.mark.parametrize("width", [2, 30])
@pytest.mark.parametrize("kind", ["masked", "time"])
def test_arrays_within_lists_hide_nothing(width, kind):
    row = np.ma.array(np.ones(width), mask=np.arange(width) == 1) if kind == "masked" else np.ones(width, "m8[ns]")
    actions = {"go": es.Choice(width, actors="unit", masked=True)}
    encoder = es.Spec({"unit": es.Entity(es.Vector("v", (2, width)))}, actions=actions).compile()
    good = {"unit": [([np.ones(width)] * 2,)], "go_mask": [np.ones(width)]}
    assert encoder.encode(good)["unit"].all()
    for change, place in [({"unit": [([row] * 2,)]}, r"unit\[0\].v\[0,"), ({"go_mask": [row]}, r"go_mask\[0,")]:
        with pytest.raises(es.EncodeError, match=place):
            encoder.encode(good | change)


def test_other_confusing_input_is_refused_clearly():
    tokens = es.Spec({"token": es.Entity()}, actions={"go": es.Choice(2, masked=True)}).compile()
    for raw, message in [
        ({"token": {"a": (1, 2, 3)}}, "a list of rows"),
        ({"go_mask": [True, pd.NA]}, r"go_mask\[1\]"),
    ]:
        with pytest.raises(es.EncodeError, match=message):
            tokens.encode({"go_mask": [1, 1]} | raw)
    with pytest.raises(es.EncodeError, match="one column of that name"):
        KINDS.encode({"unit": pd.DataFrame([[1, None, 0]], columns=["kind", "kind", "x"])})


@pytest.mark.parametrize("shape", [(4, 6), (5, 5), (3, 3, 4)])
def test_matrices_in_arrow_and_polars_columns(shape):
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    values = np.arange(2.0 * np.prod(shape)).reshape(2, *shape)
    encoder = es.Spec({"unit": es.Entity(es.Vector("view", shape))}).compile()
    for table in (pa.table({"view": values.tolist()}), pl.DataFrame({"view": values.tolist()})):
        assert encoder.encode({"unit": table})["unit"].tolist() == values.reshape(2, -1).tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("beside", [0.0, np.nan, np.inf])
def test_the_columns_beside_a_slice_of_a_matrix_do_not_count(dtype, beside):
    encoder = es.Spec({"unit": es.Entity(es.Vector("v", 5), es.Flag("on"))}).compile()
    matrix = np.random.default_rng(0).normal(size=(3000, 7)).astype(dtype)
    matrix[:, 0], matrix[:, 6] = beside, 1
    np.testing.assert_array_equal(encoder.encode({"unit": matrix[:, 1:]})["unit"], matrix[:, 1:].astype("f4"))
    matrix[-1, 5] = 1e39 if dtype == "f8" else np.nan
    with pytest.raises(es.EncodeError, match=r"unit\[2999\].v\[4\]"):
        encoder.encode({"unit": matrix[:, 1:]})


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_one_vector_may_be_broadcast_to_many_rows(dtype):
    encoder = es.Spec({"unit": es.Entity("x", es.Vector("color", 4))}).compile()
    columns = {"x": np.arange(200), "color": np.broadcast_to(np.array([1, 0, 0, 1], dtype), (200, 4))}
    assert encoder.encode({"unit": columns})["unit"].tolist() == [[x, 1, 0, 0, 1] for x in range(200)]
