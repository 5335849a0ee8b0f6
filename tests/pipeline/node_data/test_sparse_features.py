"""Sparse features that are keyed by node id."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.node_tables import IDS, PARTS, load_inputs, write_nodes


@pytest.mark.parametrize("name", ["words.json", "counts.json", "long.csv"])
def test_each_form_gives_the_matrix_of_the_words_that_training_nodes_have(name):
    expected = np.random.default_rng(0).random((len(IDS), 9)) < 0.2
    words = {str(node): [f"w{column}" for column in np.flatnonzero(expected[node])] for node in IDS[::-1]}
    # Node 3 is a test node, and the graph has no node 999.
    words |= {"3": [*words["3"], "unseen"], "999": ["w0"]}
    if name == "long.csv":
        rows = [(node, word) for node, items in words.items() for word in items]
        pd.DataFrame(rows, columns=["id", "word"]).to_csv(name, index=False)
    else:
        counts = {node: dict.fromkeys(items, 1) for node, items in words.items()}
        Path(name).write_text(json.dumps(words if name == "words.json" else counts))
    features = load_inputs(write_nodes(split=PARTS), features=[str(Path(name).absolute())])[2]
    np.testing.assert_array_equal(features, expected)
