"""Everything that needs PyTorch Geometric. `make test` runs this file in an environment with the pyg extra."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import torch
from torch_geometric import datasets, seed_everything, transforms
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from benchmarks.baselines.literal_molecules import decompose_molecule
from pipeline import eigenpairs
from pipeline.compute import tasks
from pipeline.datasets.loading import load_graph, load_molecules
from pipeline.datasets.registry import get_data_set
from pipeline.graph_collections.collection_files import CollectionFiles
from pipeline.graphs.canonical import create_graph_from_edges, create_graph_from_matrix
from pipeline.pyg import AddLaplacianEigenvectorPE
from pipeline.readers.options import ReadOptions
from specformer import train_run
from specformer.spectral.graph_operators import build_gcn_operator
from tests.support import graphs as g
from tests.support.documentation import find_python_examples

PYG = {
    "cora": ("Cora", lambda root: datasets.Planetoid(root, "Cora")),
    "CITESEER": ("CiteSeer", lambda root: datasets.Planetoid(root, "CiteSeer")),
    "photo": ("Photo", lambda root: datasets.Amazon(root, "Photo")),
    "cs": ("CS", lambda root: datasets.Coauthor(root, "CS")),
    "minesweeper": ("minesweeper", lambda root: datasets.HeterophilousGraphDataset(root, "Minesweeper")),
    "Chameleon": ("chameleon", lambda root: datasets.WikipediaNetwork(root, "chameleon")),
    "actor": ("actor", lambda root: datasets.Actor(f"{root}/actor")),
    "reed98": ("reed98", lambda root: datasets.LINKXDataset(root, "reed98")),
}


@pytest.mark.parametrize("name", PYG)
def test_a_data_set_is_what_pyg_loads_but_for_its_self_loops(data_root, name):
    directory, load = PYG[name]
    for path in (data_root / directory).rglob("*.*"):
        target = Path("copy", path.relative_to(data_root))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    theirs, graph, nodes = (
        load("copy")[0],
        get_data_set(name).load_graph(data_root),
        get_data_set(name).load_node_data(data_root),
    )
    their_graph = create_graph_from_edges(*theirs.edge_index.numpy(), theirs.num_nodes)
    assert not sp.triu(graph.adjacency != their_graph.adjacency, 1).nnz
    np.testing.assert_array_equal(nodes.features.toarray(), theirs.x)
    np.testing.assert_array_equal(nodes.labels.values, theirs.y)
    if nodes.splits:
        for part, mask in zip(nodes.splits[0], (theirs.train_mask, theirs.val_mask, theirs.test_mask), strict=True):
            np.testing.assert_array_equal(part, np.flatnonzero(mask.reshape(graph.n, -1)[:, 0]))


def create_data(matrix):
    return Data(edge_index=torch.tensor(np.array(matrix.nonzero())).long(), num_nodes=matrix.shape[0])


def test_the_transform_spans_pygs_subspace_on_coras_largest_component(data_root):
    data = transforms.LargestConnectedComponents()(create_data(load_graph("Cora").adjacency))
    ours, theirs = (
        kind(32, is_undirected=True)(data).laplacian_eigenvector_pe
        for kind in (AddLaplacianEigenvectorPE, transforms.AddLaplacianEigenvectorPE)
    )
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert scipy.linalg.subspace_angles(ours.double(), theirs.double()).max() < 5e-3


@pytest.mark.parametrize("n", [60, 500])
def test_the_transform_treats_weights_loops_parallel_edges_and_features_as_pyg_does(n):
    data = create_data(g.create_random_graph(n, 6) + g.create_cycle(n)[0] + sp.eye_array(n))
    data.edge_index = torch.cat([data.edge_index, torch.tensor([[0, 1], [1, 0]])], 1)
    data.edge_weight, data.x = 1.0 + data.edge_index.sum(0) % 3, torch.ones(n, 2)
    ours, theirs = (
        kind(5, None, True)(data).x for kind in (AddLaplacianEigenvectorPE, transforms.AddLaplacianEigenvectorPE)
    )
    np.testing.assert_allclose(ours * (ours * theirs).sum(0).sign(), theirs, atol=2e-3)
    assert data.x.shape == (n, 2)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_the_transform_caches_pads_tiny_graphs_and_works_in_a_forked_worker(monkeypatch):
    transform, graphs = (
        AddLaplacianEigenvectorPE(4, "pe"),
        [create_data(g.create_random_graph(n, 6)) for n in (700, 800)],
    )
    first = transform(graphs[0]).pe
    monkeypatch.setattr(tasks, "solve_slice", None)
    assert torch.equal(transform(graphs[0]).pe, first)
    loader = torch.utils.data.DataLoader(
        graphs, None, collate_fn=lambda data: transform(data).pe, num_workers=1, multiprocessing_context="fork"
    )
    assert all(map(torch.equal, loader, (transform(data).pe for data in graphs)))
    assert transform(create_data(g.create_path(3)[0])).pe.square().sum(0).tolist() == pytest.approx([1, 1, 0, 0])


@pytest.mark.extended
def test_zinc_is_read_as_pyg_reads_it(data_root):
    shutil.copytree(data_root / "ZINC", "ZINC", copy_function=shutil.copyfile)
    Path("ZINC").chmod(0o755)
    for part in ("train", "test"):
        Path(f"ZINC/raw/{part}.index").write_text("0,")
    ours = load_molecules("zinc")
    assert list(map(len, ours.splits[0])) == [10_000, 1000, 1000]
    for graph, theirs in zip(
        ours.splits[0].valid[::20], datasets.ZINC("ZINC", subset=True, split="val")[::20], strict=True
    ):
        atoms, bonds, *_ = decompose_molecule(ours, graph)
        assert atoms.tolist() == theirs.x.tolist()
        assert np.argwhere(bonds[..., 0]).T.tolist() == theirs.edge_index.tolist()
        assert bonds[bonds > 0].tolist() == theirs.edge_attr.tolist()
        assert ours.labels.values[graph] == theirs.y.item()


def test_a_pyg_graph_is_taken_with_its_weights():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_weight=torch.tensor([2.0, 7.0]), num_nodes=4)
    g.assert_valid_eigenpairs(
        g.attach_eigenvalues(g.create_adjacency([0, 1], [1, 2], 4, [2.0, 7.0])), *eigenpairs(data, 3), 3
    )


def test_a_data_object_is_trained_on():
    data = datasets.KarateClub()[0]
    run = train_run(data, out="run", settings={"search": None, "train.epochs": 2, "data.split": "random"})
    assert run.predictions.id.tolist() == list(range(34))
    assert run.schema.roles.splits == ["train_mask"]


def test_the_gcn_operator_is_pygs_normalised_adjacency():
    adjacency = create_graph_from_matrix(
        (g.create_random_graph(50, 4) + sp.eye_array(50) * (np.arange(50) < 5)) != 0
    ).adjacency
    edges, weights = gcn_norm(torch.tensor(np.array(adjacency.nonzero())).long(), torch.tensor(adjacency.data), 50)
    matrix = torch.zeros(50, 50).index_put(tuple(edges), weights.float())
    np.testing.assert_allclose(build_gcn_operator(adjacency).toarray(), matrix, atol=1e-6)


def test_the_transform_takes_a_column_of_weights_and_rejects_unknown_arguments():
    edges, weights = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]]), torch.tensor([1.0, 1, 2, 2, 3, 3])
    data = Data(edge_index=edges, edge_weight=weights[:, None], num_nodes=4)
    ours, theirs = (
        transform(k=1, is_undirected=True)(data).laplacian_eigenvector_pe.abs()
        for transform in (AddLaplacianEigenvectorPE, transforms.AddLaplacianEigenvectorPE)
    )
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(ValueError, match="atr_name"):
        AddLaplacianEigenvectorPE(k=1, atr_name="x")


@pytest.mark.parametrize("code", find_python_examples(uses_pyg=True), ids=["transform", "model"])
def test_a_pyg_example_in_the_docs_runs_and_its_assertions_hold(code):
    assert "assert " in code
    exec(code, {})


@pytest.mark.parametrize("n", [30, 450])
def test_the_transform_takes_the_other_operators(n):
    path = Data(edge_index=torch.stack([torch.arange(n - 1), torch.arange(1, n)]), num_nodes=n)
    expected_vectors = {
        "combinatorial": np.cos(np.pi * (np.arange(n) + 0.5) / n) / (n / 2) ** 0.5,
        "random-walk": np.cos(np.pi * np.arange(n) / (n - 1)) / (n - 1) ** 0.5,
    }
    for operator, expected in expected_vectors.items():
        encoding = AddLaplacianEigenvectorPE(1, operator=operator)(path).laplacian_eigenvector_pe
        np.testing.assert_allclose(encoding.flatten(), expected, atol=1e-3)


def test_a_data_set_of_graphs_trains_with_its_own_edges_and_labels():
    seed_everything(0)
    data_set = datasets.FakeDataset(24, avg_num_nodes=12, avg_degree=3, num_channels=4, num_classes=2, task="graph")
    run = train_run(data_set, out="run", settings={"model.width": 8, "train.epochs": 2})
    data = CollectionFiles(Path(run.config.data.graph), ReadOptions()).read_data(has_labels=True)
    assert data.graphs.edge_counts.tolist() == [graph.num_edges // 2 for graph in data_set]
    assert data.labels.values.tolist() == [graph.y.item() for graph in data_set]
    assert len(run.predictions) == 24
