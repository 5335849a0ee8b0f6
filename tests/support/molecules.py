"""Generated molecules."""

import numpy as np

from pipeline.graph_collections.molecules import OGB_ATOM_KINDS, OGB_BOND_KINDS, Molecules
from pipeline.graphs.collection import GraphCollection
from pipeline.node_data.labels import Labels


def create_random_molecules(sizes, seed=0):
    """Return molecules of these `sizes`: trees with a few bonds more or less. Six atoms form a ring."""
    rng, edges = np.random.default_rng(seed), []
    for size in sizes:
        pairs = {(int(rng.integers(atom)), atom) for atom in range(1, size) for _ in range(rng.choice([0, 1, 1, 1, 2]))}
        edges.append(np.array([(i, (i + 1) % 6) for i in range(6)] if size == 6 else sorted(pairs), int).reshape(-1, 2))
    graphs = GraphCollection("generated", np.array(sizes), np.array(list(map(len, edges))), np.concatenate(edges))
    atoms = rng.integers(np.minimum(OGB_ATOM_KINDS, 4), size=(sum(sizes), 9))
    bonds = rng.integers(np.minimum(OGB_BOND_KINDS, 2), size=(len(graphs.edges), 3))
    return Molecules(
        graphs, atoms, bonds, np.arange(len(sizes)), Labels.create_numbered(np.zeros((len(sizes), 1)), "regression")
    )
