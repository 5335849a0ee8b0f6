"""Molecules from a table of SMILES, with OGB's atom and bond features."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError
from pipeline.common.text import format_name_list
from pipeline.graph_collections.molecules import OGB_ATOM_KINDS, OGB_BOND_KINDS, Molecules
from pipeline.graphs.collection import MAX_COLLECTION_NODE_COUNT, GraphCollection
from pipeline.node_data.columns import LABEL_NAMES, ColumnSettings
from pipeline.node_data.datatypes import Split
from pipeline.node_data.label_columns import find_label_columns, read_labels
from pipeline.node_data.labels import Labels
from pipeline.node_data.split_columns import read_splits
from pipeline.node_data.version_1 import migrate_label_settings
from pipeline.tables.compression import get_content_suffix
from pipeline.tables.opening import translate_read_errors
from pipeline.tables.table import Table, read_table
from pipeline.tables.text_table import iterate_lines, normalise_column_name, read_sample

log = logging.getLogger(__name__)

_HYBRIDISATIONS, _BOND_TYPES, _STEREO = (
    {name: number for number, name in enumerate(names.split())}
    for names in ("SP SP2 SP3 SP3D SP3D2", "SINGLE DOUBLE TRIPLE AROMATIC", "NONE Z E CIS TRANS ANY")
)
_ID_NAMES = ("id", "mol_id", "name", "compound_id")
_SMILES_NAMES = ("smiles", "canonical_smiles", "isomeric_smiles", "smi")


def _has_smiles_header(path: Path, column: str | None) -> bool:
    names = {*_SMILES_NAMES, column if column and not column.isdecimal() else "smiles"}
    first_line = "".join(line for line in read_sample(path)[0][:1])
    return not set(map(normalise_column_name, names)).isdisjoint(
        map(normalise_column_name, re.split(r"[\s,;]+", first_line))
    )


def _read_smi_lines(path: Path) -> Table:
    """Return the table of `path`, which has a SMILES and an optional name on each line."""
    rows = {number: line.split(maxsplit=1) for number, line in iterate_lines(path) if line.strip() and line[0] != "#"}
    frame = pd.DataFrame([[row[0], row[-1]] for row in rows.values()], list(rows), ["smiles", "name"], str)
    return Table(path, frame)


def read_smiles(path: Path, column: str | None = None, columns: ColumnSettings | None = None) -> Molecules:
    """Return the molecules in the table at `path`, with their SMILES in `column`.

    `columns` says how to read ids and labels. Without it, no labels are read.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    with translate_read_errors(str(path), "It should be a table, as text or Parquet, with a column of SMILES."):
        verbatim = [*_ID_NAMES, *LABEL_NAMES, *([columns.id or "", *columns.label] if columns else [])]
        if get_content_suffix(path) == ".smi" and not _has_smiles_header(path, column):
            table, column = _read_smi_lines(path), None
        elif column and column.isdecimal():
            table = read_table(path, [column], _SMILES_NAMES)
        else:
            table = read_table(path, [column, *_SMILES_NAMES] if column else _SMILES_NAMES, verbatim)
    # New molecules need not use the training table's name for the column.
    default_column = None if column and (columns or table.find_column([column])) else table.find_column(_SMILES_NAMES)
    column = table.get_column(default_column or column or "smiles", "smiles")
    id_column = table.get_column(columns.id, "id") if columns and columns.id else table.find_column(_ID_NAMES)
    texts = table.read_text(column, ()).reindex(table.frame.index, fill_value="")
    id_texts = table.read_text(id_column, ()) if id_column else texts
    labels, splits = Labels("regression", np.zeros((len(texts), 0)), []), list[Split]()
    if columns:
        others = [name for name in table.frame.columns if name not in (column, id_column, "column 1")]
        splits, split_columns = read_splits(
            table,
            [name for name in others if normalise_column_name(name) not in map(normalise_column_name, columns.label)],
            not columns.is_version_1,
        )
        remaining = [name for name in others if name not in split_columns]
        names = find_label_columns(
            table, replace(columns, label=remaining) if len(remaining) == 1 and not columns.label else columns
        )
        log.info("%s: SMILES in %r, labels in %s", path.name, column, format_name_list(list(map(repr, names))))
        labels = read_labels(table, names, migrate_label_settings(table, names, columns))
    graphs, atoms, bonds = _parse_smiles(table, texts.to_dict())
    ids = (id_texts if len(id_texts) == len(texts) else texts).to_numpy(object)
    return Molecules(graphs, atoms, bonds, ids, labels, splits)


def _parse_smiles(table: Table, texts: dict[int, str]) -> tuple[GraphCollection, np.ndarray, np.ndarray]:
    try:
        from rdkit import Chem, rdBase
    except ImportError as error:
        raise InputError("Reading SMILES needs RDKit: pip install '.[smiles]'.") from error
    atoms: list[tuple[int, ...]] = []
    bonds: list[tuple[int, ...]] = []
    counts, invalid_lines = [], []
    with rdBase.BlockLogs():
        for line, text in texts.items():
            molecule = Chem.MolFromSmiles(text) if text.isascii() else None
            if molecule is None or not molecule.GetNumAtoms():
                invalid_lines.append(line)
                continue
            if (size := molecule.GetNumAtoms()) > MAX_COLLECTION_NODE_COUNT:
                table.raise_line_error(
                    line, f"the molecule has {size:,} atoms, and the limit is {MAX_COLLECTION_NODE_COUNT:,}. Remove it."
                )
            counts.append((size, molecule.GetNumBonds()))
            atoms += (_get_atom_features(molecule.GetAtomWithIdx(i)) for i in range(size))
            bonds += (_get_bond_features(molecule.GetBondWithIdx(i)) for i in range(counts[-1][1]))
    if invalid_lines:
        others = f" Nor are those on {format_name_list(list(map(str, invalid_lines[1:])), 20)}." * (
            len(invalid_lines) > 1
        )
        table.raise_line_error(
            invalid_lines[0], f"{texts[invalid_lines[0]][:80]!r} is not a valid SMILES.{others} Correct or remove them."
        )
    ends, features = np.hsplit(np.array(bonds, np.int16).reshape(-1, 5), [2])
    sizes, bond_counts = np.array(counts).T
    graphs = GraphCollection(table.path.name.split(".")[0], sizes, bond_counts, ends.astype(np.int32))
    return (
        graphs,
        _replace_unknown_categories(np.array(atoms, np.int16), OGB_ATOM_KINDS),
        _replace_unknown_categories(features, OGB_BOND_KINDS),
    )


def _get_atom_features(atom: Any) -> tuple[int, ...]:
    return (
        atom.GetAtomicNum() - 1,
        int(atom.GetChiralTag()),
        atom.GetTotalDegree(),
        atom.GetFormalCharge() + 5,
        atom.GetTotalNumHs(),
        atom.GetNumRadicalElectrons(),
        _HYBRIDISATIONS.get(atom.GetHybridization().name, -1),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    )


def _get_bond_features(bond: Any) -> tuple[int, ...]:
    kind, stereo = _BOND_TYPES.get(bond.GetBondType().name, -1), _STEREO.get(bond.GetStereo().name[6:], -1)
    return bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), kind, stereo, bond.GetIsConjugated()


def _replace_unknown_categories(features: np.ndarray, kinds: tuple[int, ...]) -> np.ndarray:
    """Return `features`, with each value outside its table of `kinds` replaced by the table's last row."""
    return np.where((features < 0) | (features >= kinds), np.array(kinds, np.int16) - 1, features)
