"""Molecules from SMILES."""

import numpy as np
import pandas as pd

from pipeline.datasets.loading import load_molecules
from pipeline.graphs.collection import concatenate_ranges
from pipeline.node_data.columns import ColumnSettings


def test_smiles_give_the_features_of_ogbs_files(data_root):
    theirs, chosen = load_molecules("ogbg-molhiv"), np.arange(0, 41_127, 60)
    pd.read_csv(data_root / "ogbg_molhiv/mapping/mol.csv.gz").iloc[chosen].to_csv("some.csv", index=False)
    ours, graphs = load_molecules("some.csv", columns=ColumnSettings()), theirs.graphs
    bonds = concatenate_ranges(graphs.edge_starts[chosen], graphs.edge_counts[chosen])
    np.testing.assert_array_equal(
        ours.atoms, theirs.atoms[concatenate_ranges(graphs.node_starts[chosen], graphs.sizes[chosen])]
    )
    np.testing.assert_array_equal(
        np.hstack([ours.graphs.edges, ours.bonds]), np.hstack([graphs.edges, theirs.bonds])[bonds]
    )
    assert ours.labels.values.tolist() == theirs.labels.values[chosen, 0].tolist()
