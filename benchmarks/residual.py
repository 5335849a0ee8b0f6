"""Time an epoch of the residual model beside the same network in PyG's layers, with dense features and a dense U."""

import argparse

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCNConv, SAGEConv

from benchmarks.harness import print_header, print_row, time_epochs
from pipeline.common.resources import Resources
from specformer.experiments.node import NodeExperiment
from specformer.models.encoder.encoder import SpectrumEncoder
from specformer.models.node.spectra import compute_spectra
from specformer.settings.schema import ModelConfig, load_config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.training.optimiser import Optimiser


class PygNetwork(nn.Module):
    """A model with an input layer, batch norm and one spectral layer. It borrows our encoder, with exact attention."""

    def __init__(self, feature_count: int, class_count: int, config: ModelConfig) -> None:
        super().__init__()
        width, self.config = config.width, config
        self.input, self.output = nn.Linear(feature_count, width), nn.Linear(width, class_count)
        is_gcn, layers = config.convolution == "gcn", range(config.layers)
        self.convolutions = nn.ModuleList(
            GCNConv(width, width, cached=True) if is_gcn else SAGEConv(width, width, root_weight=False) for _ in layers
        )
        self.roots = nn.ModuleList(nn.Linear(width, width) for _ in layers)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(config.layers + 1))
        self.encoder = SpectrumEncoder(config.model_copy(update={"width": config.encoder_width}))
        self.mix = nn.Parameter(torch.randn(config.heads, width))

    def forward(self, features: Tensor, edges: Tensor, vectors: Tensor, eigenvectors: Eigenvectors) -> Tensor:
        def activate(index: int, values: Tensor) -> Tensor:
            return functional.dropout(self.norms[index](values).relu(), self.config.p_prop, self.training)

        state = activate(-1, self.input(functional.dropout(features, self.config.p_feat, self.training)))
        for index, (convolution, root) in enumerate(zip(self.convolutions, self.roots, strict=True)):
            total = convolution(state, edges) + root(state)
            if index == 0:
                linear = convolution.lin if isinstance(convolution, GCNConv) else convolution.lin_l
                gains = compute_spectra(self.encoder, eigenvectors, "exact") @ self.mix
                total = total + vectors @ (gains * (vectors.T @ linear(state)))
            state = state + activate(index, total)
        return self.output(state)


def time_pyg_epoch(experiment: NodeExperiment, is_csr: bool) -> float:
    data, split, spectrum = experiment.get_data(0), experiment.get_split(0), experiment.ensure_spectrum()
    features = torch.tensor(data.features.toarray() if sp.issparse(data.features) else data.features)
    edges, labels = (
        torch.tensor(np.array(experiment.graph.adjacency.nonzero())).long(),
        torch.tensor(data.labels.values),
    )
    if is_csr:
        edges = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1]), (len(labels),) * 2).to_sparse_csr()
    vectors = torch.tensor(spectrum.eigenvectors())
    inputs = features, edges, vectors, Eigenvectors.of_arrays(spectrum.eigenvalues, vectors)
    model = PygNetwork(features.shape[1], len(data.labels.names), experiment.config.model)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)

    def run_epoch() -> None:
        optimiser.zero_grad()
        functional.cross_entropy(model.train()(*inputs)[split.train], labels[split.train]).backward()
        optimiser.step()
        with torch.no_grad():
            functional.cross_entropy(model.eval()(*inputs)[split.valid], labels[split.valid])

    return time_epochs(run_epoch)


def time_our_epoch(experiment: NodeExperiment) -> float:
    optimiser = Optimiser((task := experiment.create_task(0)).model, experiment.config.train)
    return time_epochs(lambda: (task.train_epoch(optimiser), task.evaluate("valid")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=["Cora", "Tolokers", "Physics", "ogbn-arxiv"])
    print_header("Graph", "PyG with edge_index", "PyG with a CSR tensor", "Ours", "Gain over the faster")
    for graph in parser.parse_args().graphs:
        overrides = [f"data.graph={graph}", "data.split=random", "train.metric=accuracy", "train.precision=float32"]
        overrides += ["model.width=64", "model.layers=3", "model.p_feat=0.2", "model.degree_inputs=false"]
        overrides += ["spectrum.k=500", "model.spectral_layers=1"]
        experiment = NodeExperiment(load_config("tuned/tolokers", overrides), Resources(device="cpu"))
        theirs, ours = [time_pyg_epoch(experiment, is_csr) for is_csr in (False, True)], time_our_epoch(experiment)
        print_row([graph, *theirs, ours, min(theirs) / ours])


if __name__ == "__main__":
    main()
