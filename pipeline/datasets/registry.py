"""The data sets that can be requested by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from pipeline.common.errors import InputError
from pipeline.datasets import graph_formats as formats
from pipeline.datasets import molecule_formats
from pipeline.datasets.download import RemoteFile, fetch_files
from pipeline.datasets.generated import generate_demo
from pipeline.graph_collections.molecules import Molecules
from pipeline.graphs.canonical import Graph
from pipeline.node_data.datatypes import SPLIT_NAMES, NodeData, Split
from pipeline.tables.opening import translate_read_errors

_OGB = "https://snap.stanford.edu/ogb/data"
_PLANETOID = "https://github.com/kimiyoung/planetoid/raw/master/data"
_LINKX = "https://github.com/CUAI/Non-Homophily-Large-Scale/raw/master/data"
_FIXED_SPLITS = "https://github.com/LUOyk1999/tunedGNN/raw/main/medium_graph/data"
_GNN_BENCHMARK = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
_GEOM_GCN = "https://raw.githubusercontent.com/graphdml-uiuc-jlu/geom-gcn/f1fc0d14b3b019c562737240d06ec83b07d16a8f"
_PLATONOV = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
_ZINC = "https://www.dropbox.com/s/feo9qle74kg48gy/molecules.zip?dl=1"
_ZINC_SUBSET = "https://raw.githubusercontent.com/graphdeeplearning/benchmarking-gnns/master/data/molecules"
_IMAGES = "https://github.com/cptq/SignNet-BasisNet/raw/90b48134acff8cf5e064f7c720748973204215a6/LearningFilters/data"

Files = dict[str, RemoteFile]


@dataclass(frozen=True)
class DataSet:
    """The edges and the node data have separate lists of files, because a spectrum needs only the first."""

    name: str
    edge_files: Files
    read_graph: Callable[[dict[str, Path]], Graph]
    node_files: Files
    read_nodes: Callable[[dict[str, Path]], NodeData]
    fixed_split_file: RemoteFile | None = None

    def load_graph(self, root: Path) -> Graph:
        """Return the graph, from the data root `root`."""
        return replace(self._read_files(self.read_graph, self.edge_files, root), name=self.name)

    def load_node_data(self, root: Path, needs_features: bool = True) -> NodeData:
        """Return the features, labels and splits, from the data root `root`.

        Unless `needs_features`, a file that holds only features is not read.
        """
        files = {name: file for name, file in self.node_files.items() if needs_features or name != "node-feat"}
        return self._read_files(self.read_nodes, files, root)

    def load_fixed_splits(self, root: Path) -> list[Split]:
        """Return the split that was published apart from the data set, if there is one, from the data root `root`."""
        file = self.fixed_split_file
        return [self._read_files(formats.read_fixed_split, {"split": file}, root)] if file else []

    def _read_files[Content](self, reader: Callable[[dict[str, Path]], Content], files: Files, root: Path) -> Content:
        return _fetch_and_read(self.name, reader, files, root, [*self.edge_files.values(), *self.node_files.values()])


@dataclass(frozen=True)
class MoleculeSet:
    name: str
    files: Files
    read: Callable[[str, dict[str, Path]], Molecules]

    def load_molecules(self, root: Path) -> Molecules:
        """Return the molecules, from the data root `root`."""
        return _fetch_and_read(self.name, partial(self.read, self.name), self.files, root, [*self.files.values()])


def _fetch_and_read[Content](
    name: str, reader: Callable[[dict[str, Path]], Content], files: Files, root: Path, related_files: list[RemoteFile]
) -> Content:
    paths = fetch_files(name, files, root, related_files)
    with translate_read_errors(", ".join(map(str, paths.values())), "Delete the corrupt files to download it again."):
        return reader(paths)


def _list_ogb_files(directory: str, url: str, paths: list[str], split: str | None = None) -> Files:
    paths = paths + [f"split/{split}/{part}.csv.gz" for part in SPLIT_NAMES if split]
    # OGB's loader needs further files, and offers to delete a directory that lacks RELEASE_v1.txt.
    return {
        Path(path).name.split(".")[0]: RemoteFile(
            f"{directory}/{path}", f"{url}.zip", f"{url.rpartition('/')[2]}/{path}", extracts_all=True
        )
        for path in paths
    }


def _define_ogb_molecules(name: str) -> MoleculeSet:
    paths = [f"raw/{file}.csv.gz" for file in molecule_formats.OGB_FILES]
    files = _list_ogb_files(f"ogbg_mol{name}", f"{_OGB}/graphproppred/csv_mol_download/{name}", paths, "scaffold")
    return MoleculeSet(f"ogbg-mol{name}", files, molecule_formats.read_ogb_molecules)


def _define_zinc() -> MoleculeSet:
    files = {}
    for part in molecule_formats.ZINC_PARTS:
        files[f"{part}.pickle"] = RemoteFile(f"ZINC/raw/{part}.pickle", _ZINC, f"molecules/{part}.pickle")
        files[f"{part}.index"] = RemoteFile(f"ZINC/raw/{part}.index", f"{_ZINC_SUBSET}/{part}.index")
    return MoleculeSet("ZINC", files, molecule_formats.read_zinc)


def _define_ogb(name: str, archive: str, split: str, edges: list[str], nodes: list[str]) -> DataSet:
    files = partial(_list_ogb_files, f"ogbn_{name}", f"{_OGB}/nodeproppred/{archive}")
    return DataSet(f"ogbn-{name}", files(edges), formats.read_ogb_graph, files(nodes, split), formats.read_ogb_nodes)


def _define_planetoid(name: str) -> DataSet:
    def list_files(*parts: str) -> Files:
        stem = f"ind.{name.lower()}"
        return {part: RemoteFile(f"{name}/raw/{stem}.{part}", f"{_PLANETOID}/{stem}.{part}") for part in parts}

    nodes = list_files(*formats.PLANETOID_NODE_PARTS)
    return DataSet(name, list_files("graph"), formats.read_planetoid_graph, nodes, formats.read_planetoid_nodes)


def _define_facebook(name: str, remote_name: str | None = None) -> DataSet:
    edges = {"data": RemoteFile(f"{name.lower()}/raw/data.mat", f"{_LINKX}/facebook100/{remote_name or name}.mat")}
    splits = RemoteFile("penn94/raw/fb100-Penn94-splits.npy", f"{_LINKX}/splits/fb100-Penn94-splits.npy")
    nodes = edges | {"splits": splits} if name == "Penn94" else edges
    return DataSet(name, edges, formats.read_matlab_graph, nodes, formats.read_facebook_nodes)


def _define_gnn_benchmark(name: str, stem: str, split_stem: str) -> DataSet:
    files = {"data": RemoteFile(f"{name}/raw/{stem}.npz", f"{_GNN_BENCHMARK}/{stem}.npz")}
    split = RemoteFile(f"{name}/raw/split.npz", f"{_FIXED_SPLITS}/{split_stem}_split.npz")
    return DataSet(name, files, formats.read_gnn_benchmark_graph, files, formats.read_gnn_benchmark_nodes, split)


def _define_geom_gcn(name: str, directory: str, remote_name: str) -> DataSet:
    def describe_file(remote_directory: str, file_name: str) -> RemoteFile:
        return RemoteFile(f"{directory}/raw/{file_name}", f"{_GEOM_GCN}/{remote_directory}/{file_name}")

    edges = {"edges": describe_file(f"new_data/{remote_name}", "out1_graph_edges.txt")}
    nodes = {"nodes": describe_file(f"new_data/{remote_name}", "out1_node_feature_label.txt")}
    nodes |= {f"split{i}": describe_file("splits", f"{remote_name}_split_0.6_0.2_{i}.npz") for i in range(10)}
    return DataSet(name, edges, formats.read_geom_gcn_graph, nodes, formats.read_geom_gcn_nodes)


def _define_platonov(name: str) -> DataSet:
    stem = name.lower().replace("-", "_")
    files = {"data": RemoteFile(f"{stem}/raw/{stem}.npz", f"{_PLATONOV}/{stem}.npz")}
    return DataSet(name, files, formats.read_platonov_graph, files, formats.read_platonov_nodes)


def _define_image_grid() -> DataSet:
    files = {"data": RemoteFile("2dgrid/raw/2Dgrid.mat", f"{_IMAGES}/2Dgrid/raw/2Dgrid.mat")}
    return DataSet("2dgrid", files, formats.read_matlab_graph, files, formats.read_image_grid_nodes)


def _normalise_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower())) if not set(name) & set("./\\") else name


_EDGES, _LABELS = ["raw/edge.csv.gz", "raw/num-node-list.csv.gz"], ["raw/node-label.csv.gz"]
DATA_SETS = {
    _normalise_name(get_data_set.name): get_data_set
    for get_data_set in (
        DataSet("demo", {}, lambda _: generate_demo()[0], {}, lambda _: generate_demo()[1]),
        _define_ogb("arxiv", "arxiv", "time", _EDGES, ["raw/node-feat.csv.gz", *_LABELS]),
        _define_ogb("products", "products", "sales_ranking", _EDGES, ["raw/node-feat.csv.gz", *_LABELS]),
        _define_ogb("proteins", "proteins", "species", _EDGES, _LABELS),
        _define_ogb("papers100M", "papers100M-bin", "time", ["raw/data.npz"], ["raw/data.npz", "raw/node-label.npz"]),
        *map(_define_planetoid, ("Cora", "CiteSeer", "PubMed")),
        *map(_define_facebook, ("Penn94", "Cornell5", "Amherst41", "Reed98")),
        _define_facebook("JohnsHopkins55", "Johns%20Hopkins55"),
        _define_gnn_benchmark("Photo", "amazon_electronics_photo", "amazon-photo"),
        _define_gnn_benchmark("Computers", "amazon_electronics_computers", "amazon-computer"),
        _define_gnn_benchmark("CS", "ms_academic_cs", "coauthor-cs"),
        _define_gnn_benchmark("Physics", "ms_academic_phy", "coauthor-physics"),
        _define_geom_gcn("Chameleon", "chameleon/geom_gcn", "chameleon"),
        _define_geom_gcn("Squirrel", "squirrel/geom_gcn", "squirrel"),
        _define_geom_gcn("Actor", "actor", "film"),
        *map(_define_platonov, ("Chameleon-filtered", "Squirrel-filtered", "Minesweeper", "Tolokers")),
        *map(_define_platonov, ("Roman-empire", "Amazon-ratings", "Questions")),
        _define_image_grid(),
    )
}


MOLECULE_SETS = {
    _normalise_name(known.name): known
    for known in (_define_zinc(), _define_ogb_molecules("hiv"), _define_ogb_molecules("pcba"))
}


def is_data_set(name: str) -> bool:
    """Return whether `name` is a data set of either kind."""
    return _normalise_name(name) in DATA_SETS or _normalise_name(name) in MOLECULE_SETS


def find_molecule_set(name: str) -> MoleculeSet | None:
    """Return the molecule data set called `name`, or None."""
    return MOLECULE_SETS.get(_normalise_name(name))


def get_data_set(name: str) -> DataSet:
    """Return the single-graph data set called `name`, in any letter case and with or without its hyphens."""
    if find_molecule_set(name):
        raise InputError(f"{name} is a collection of molecules. Use a graph-level config, such as zinc or molhiv.")
    if not is_data_set(name):
        names = {key: entry.name for sets in (DATA_SETS, MOLECULE_SETS) for key, entry in sets.items()}
        files = {str(file): str(file) for file in Path(name).parent.glob("*")}
        close_matches = get_close_matches(_normalise_name(name), names | files, 1)
        raise InputError(
            f"{name!r} is neither a file nor a data set. "
            + (f"Did you mean {(names | files)[close_matches[0]]}? " if close_matches else "Check the path. ")
            + f"The data sets are {', '.join(names.values())}."
        )
    return DATA_SETS[_normalise_name(name)]
