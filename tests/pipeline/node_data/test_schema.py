"""Features are encoded from the training rows alone, and never reveal the label."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from specformer.cli import format_setting
from tests.support.commands import raises_user_error
from tests.support.node_tables import CLASSES, IDS, PARTS, SIGNAL, load_inputs, write_nodes

LETTERS = np.array(list("abcd"))


def encode_columns(name="nodes.csv", options=None, **columns):
    return load_inputs(write_nodes(name, **columns), **options or {})[2]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=8)
@given(st.integers(0, 2**32))
def test_test_rows_change_no_encoder_and_no_input_of_another_node(seed):
    rng, is_test = np.random.default_rng(seed), PARTS == "test"

    def draw_columns(scale):
        return {
            "size": scale * rng.standard_normal(len(IDS)),
            "count": scale * rng.poisson(0.3 * scale, len(IDS)),
            "gaps": np.where(rng.random(len(IDS)) < 0.3 * (scale > 1), np.nan, rng.random(len(IDS))),
            "colour": rng.choice(["red", "blue", f"shade {scale}"], len(IDS)),
            "constant": np.full(len(IDS), scale),
            "label": rng.integers(4 + (scale > 1), size=len(IDS)),
        }

    columns, changes = draw_columns(1), draw_columns(1000)
    results = []
    for values in (columns, {name: np.where(is_test, changes[name], columns[name]) for name in columns}):
        inputs, split, features = load_inputs(write_nodes(split=PARTS, **values))
        results.append((inputs.bind_schema(split.train, None), features[~is_test].tolist()))
    assert results[0] == results[1]
    assert [encoder["name"] for encoder in results[0][0]["encoders"]] == ["size", "count", "gaps", "colour"]


@pytest.mark.parametrize("row", [0, 3], ids=["training", "test"])
def test_an_outlier_neither_sets_the_scale_nor_stays_huge(row):
    clean = encode_columns(split=PARTS, signal=SIGNAL)
    features = encode_columns(split=PARTS, signal=np.where(row == IDS, 999_999, SIGNAL))
    np.testing.assert_allclose(np.delete(features, row), np.delete(clean, row), atol=0.06)
    assert 5 < features[row, 0] < 20


def test_arrays_vectors_and_sparse_matrices_are_encoded_as_the_same_columns_in_a_table():
    matrix = np.column_stack([SIGNAL, 1e9 + 1e6 * SIGNAL[::-1], (IDS % 7 == 0) * (1 + IDS % 3)])
    expected = encode_columns(a=matrix[:, 0], b=matrix[:, 1], c=matrix[:, 2])
    np.testing.assert_allclose(expected[:, :2].std(axis=0), 1, atol=0.15)
    sp.save_npz("sparse.npz", sp.csr_array(matrix))
    np.savez("keyed.npz", node_id=IDS[::-1], x=matrix[::-1, 1:])
    for features in (
        encode_columns("nodes.npz", x=matrix),
        encode_columns("nodes.npz", x=matrix[::-1], id=IDS[::-1], label=CLASSES[::-1]),
        encode_columns("nodes.parquet", embedding=list(matrix)),
        encode_columns(embedding=matrix.tolist()),
        encode_columns(options={"features": "sparse.npz"}),
        encode_columns(options={"features": ["a", "keyed.npz"]}, a=SIGNAL),
    ):
        np.testing.assert_allclose(features, expected, atol=1e-5)


@pytest.mark.parametrize(
    "column",
    [{"country": np.ones(len(IDS))}, {"account_id": 10**14 + IDS[::-1] ** 3}, {"position": IDS + 1}],
    ids=lambda column: next(iter(column)),
)
def test_a_constant_or_a_second_id_gives_the_features_of_a_table_without_it(column):
    np.testing.assert_array_equal(encode_columns(**column), encode_columns())


@pytest.mark.parametrize(
    "columns",
    [
        {"copy": LETTERS[CLASSES]},
        {"copy": np.where(IDS % 5, LETTERS[CLASSES], "")},
        {"copy": np.array([7, 2, 90, 4])[CLASSES]},
        {"copy": CLASSES == 2},
        {"copy": np.exp(SIGNAL), "label": SIGNAL},
        {"copy": CLASSES % 2, "label": np.array(["a", "a;b", "a", "b"])[CLASSES]},
    ],
)
def test_a_copy_of_the_label_is_used_only_if_it_is_listed(columns):
    with raises_user_error("'copy' is a copy of the label", format_setting):
        encode_columns(**columns)
    assert encode_columns(options={"features": "copy"}, **columns).shape[1] in (1, 4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nodes.npz", {"features": ["x", "absent"]}, "no array 'absent'"),
        ("nodes.csv", {"features": ["x", "absent.npy"]}, "no file absent.npy"),
        ("nodes.csv", {"features": [], "categorical": "x"}, "'x' is not a feature"),
    ],
)
def test_a_listed_feature_that_cannot_be_used_is_an_error(name, options, message):
    with raises_user_error(message, format_setting):
        encode_columns(name, options, x=SIGNAL)


def test_a_column_of_team_names_is_a_feature():
    assert encode_columns(team=np.array(["dev", "test", "ops"])[IDS % 3]).shape[1] == 3


@pytest.mark.parametrize("columns", [{"is_test": PARTS == "test"}, {"split": np.where(IDS % 4 == 3, "test", "train")}])
def test_given_test_rows_are_kept_and_validation_rows_come_from_the_rest(columns):
    split = load_inputs(write_nodes(signal=SIGNAL, **columns))[1]
    assert split.test.tolist() == IDS[PARTS == "test"].tolist()
    assert (len(split.train), len(split.valid)) == (120, 30)


@pytest.mark.parametrize(
    ("names", "question", "answer"),
    [
        (["AS", "EU", "NA", "SA"], "is 'NA' a class", {"unlabelled": []}),
        (["CO", "Co", "Fe", "Ni"], "two spellings of one", {"spelling": "exact"}),
        (["1.1", "1.10", "1.2", "2.0"], "two spellings of the number", {"task": "classes"}),
        (["007", "7", "08", "10"], None, {}),
    ],
)
def test_distinct_classes_keep_their_spelling_or_raise_a_question(names, question, answer):
    path = write_nodes(label=np.array(names)[CLASSES])
    if question:
        with raises_user_error(question, format_setting):
            load_inputs(path)
    labels = load_inputs(path, **answer)[0].labels
    assert (labels.names, labels.values.tolist()) == (names, CLASSES.tolist())


@pytest.mark.parametrize(
    ("name", "format_tags", "options"),
    [
        ("nodes.csv", ";".join, {}),
        ("nodes.csv", list, {}),
        ("nodes.parquet", list, {}),
        ("nodes.csv", ",".join, {"task": "multilabel"}),
    ],
)
def test_every_form_of_label_lists_gives_the_same_labels(name, format_tags, options):
    tags = [[str(label), "4"][: 1 + node % 2] for node, label in zip(IDS, CLASSES, strict=True)]
    path = write_nodes(name, signal=SIGNAL, label=list(map(format_tags, tags)))
    if options:
        with raises_user_error("lists or fractions", format_setting):
            load_inputs(path)
    labels = load_inputs(path, **options)[0].labels
    np.testing.assert_array_equal(labels.values, np.column_stack([np.eye(4)[CLASSES], IDS % 2]))
