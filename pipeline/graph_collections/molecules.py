"""A collection with atom features, bond features and labels."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from pipeline.common.errors import InputError
from pipeline.graphs.collection import GraphCollection
from pipeline.node_data.datatypes import Split
from pipeline.node_data.labels import Labels

# The sizes of OGB's tables of atom and of bond features.
OGB_ATOM_KINDS, OGB_BOND_KINDS = (119, 5, 12, 12, 10, 6, 6, 2, 2), (5, 6, 2)


@dataclass(frozen=True)
class Molecules:
    """A row of categories for each atom and for each bond. Column c of `atoms` has `atom_kinds[c]` of them.

    In other graphs, nodes and edges take the place of atoms and bonds, and nodes also have numeric `features`.
    """

    graphs: GraphCollection
    atoms: np.ndarray
    bonds: np.ndarray
    ids: np.ndarray
    labels: Labels
    splits: list[Split] = field(default_factory=list)
    atom_kinds: tuple[int, ...] = OGB_ATOM_KINDS
    bond_kinds: tuple[int, ...] = OGB_BOND_KINDS
    features: sp.csr_array | None = None

    @property
    def feature_count(self) -> int:
        return 0 if self.features is None else self.features.shape[1]

    def __post_init__(self) -> None:
        graphs = self.graphs
        shapes = (graphs.sizes.sum(), len(self.atom_kinds)), (len(graphs.edges), len(self.bond_kinds)), len(graphs)
        if (self.atoms.shape, self.bonds.shape, len(self.labels)) != shapes or any(
            ((rows < 0) | (rows >= kinds)).any()
            for rows, kinds in ((self.atoms, self.atom_kinds), (self.bonds, self.bond_kinds))
        ):
            raise InputError(
                f"The features or labels of {graphs.name} do not fit its graphs. "
                "Delete its files to download them again."
            )
