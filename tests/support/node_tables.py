"""A ring of nodes in four classes, with a table of the columns that a test chooses."""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.node_data.splits import create_split
from specformer.experiments.inputs import NodeInputs
from specformer.settings.schema import DataConfig

IDS = np.arange(200)
CLASSES = np.random.default_rng(1).integers(4, size=len(IDS))
SIGNAL = CLASSES + 0.2 * np.random.default_rng(2).standard_normal(len(IDS))
PARTS = np.array(["train", "train", "valid", "test"])[IDS % 4]


def write_nodes(name="nodes.csv", **columns):
    Path("ring.txt").write_text("".join(f"{node} {(node + 1) % len(IDS)}\n" for node in IDS))
    columns = {"id": IDS, "label": CLASSES} | columns
    if name.endswith(".npz"):
        np.savez(name, **columns)
    elif name.endswith(".parquet"):
        pd.DataFrame(columns).to_parquet(name)
    else:
        pd.DataFrame(columns).to_csv(name, index=False)
    return name


def load_inputs(name, **options):
    """Return the inputs of the node file `name`, the split of seed 0, and its encoded features."""
    inputs = NodeInputs(DataConfig(graph="ring.txt", nodes=name, **options), None)
    split = create_split(inputs.labels, inputs.splits, "auto", 0)
    features = inputs.get_data(split.train).features
    return inputs, split, features.toarray() if sp.issparse(features) else features
