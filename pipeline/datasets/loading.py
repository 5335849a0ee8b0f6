"""A graph or a collection, from a data set's name or a file's path."""

__lazy_modules__ = ["pipeline.graph_collections.collection_files", "pipeline.graph_collections.smiles"]

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.common.errors import InputError
from pipeline.common.locations import get_data_root
from pipeline.datasets.registry import find_molecule_set, get_data_set, is_data_set
from pipeline.graph_collections.collection_files import CollectionFiles
from pipeline.graph_collections.molecules import Molecules
from pipeline.graph_collections.smiles import read_smiles
from pipeline.graphs.canonical import Graph
from pipeline.graphs.collection import GraphCollection, is_tu_directory
from pipeline.readers.options import ReadOptions
from pipeline.readers.registry import GraphFile, read_graph_file
from pipeline.tables.compression import get_content_suffix

if TYPE_CHECKING:
    from pipeline.node_data.columns import ColumnSettings


def is_graph_path(source: str) -> bool:
    """Return whether `source` names a user's file or directory. A data set's name takes precedence over a directory."""
    path = Path(source).expanduser()
    return path.is_file() or (path.exists() and not is_data_set(source))


def is_collection_path(source: str, options: ReadOptions) -> bool:
    """Return whether `source` is a TU directory or a PyG batch or, by `options`, an edge table of many graphs."""
    if not is_graph_path(source):
        return False
    if (path := Path(source).expanduser()).suffix.lower() == ".npz" and not options.format and zipfile.is_zipfile(path):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return {"batch.npy", "edge_index.npy"} <= set(archive.namelist())
    return bool(options.graph_id) or is_tu_directory(path)


def load_graph_file(source: str, root: str | Path | None, options: ReadOptions) -> GraphFile:
    """Return the content of `source`: a file that is read with `options`, or a data set under `root`."""
    if is_collection_path(source, options):
        raise InputError(f"{source} is a collection of graphs. Train on it with the config own-graphs.")
    if is_graph_path(source):
        return read_graph_file(Path(source).expanduser(), options)
    return GraphFile(get_data_set(source).load_graph(get_data_root(root)))


def load_graph(source: str, /, root: str | Path | None = None, **options: Any) -> Graph:
    """Return the graph of `source`, a file or a data set under `root`. `options` are the fields of `ReadOptions`."""
    return load_graph_file(source, root, ReadOptions(**options)).graph


def load_molecules(
    source: str, root: str | Path | None = None, smiles: str | None = None, columns: "ColumnSettings | None" = None
) -> Molecules:
    """Return the molecules of `source`, a file or a data set under `root`.

    `smiles` and `columns` are passed to `read_smiles`.
    """
    if (path := Path(source).expanduser()).is_file():
        return read_smiles(path, smiles, columns)
    if molecule_set := find_molecule_set(source):
        return molecule_set.load_molecules(get_data_root(root))
    raise InputError(f"{get_data_set(source).name} is a single graph. Use a node-level config.")


def load_graph_or_collection(
    source: str, root: str | Path | None, options: ReadOptions, smiles: str | None
) -> Graph | GraphCollection:
    """Return the collection that `source` or `smiles` names, or else the graph of `load_graph`.

    `root` and `options` are passed on.
    """
    if is_collection_path(source, options):
        return CollectionFiles(Path(source).expanduser(), options).read_data(has_labels=False).graphs
    if (
        smiles
        or get_content_suffix(Path(source)) == ".smi"
        or (find_molecule_set(source) and not Path(source).is_file())
    ):
        return load_molecules(source, root, smiles).graphs
    return load_graph_file(source, root, options).graph
