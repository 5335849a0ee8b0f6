"""Laplacian positional encodings for PyTorch Geometric."""

import os
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from pipeline.common.defaults import DEFAULT_OPERATOR, DEFAULT_TOL, LaplacianName
from pipeline.common.errors import InputError, SolverError
from pipeline.common.resources import Resources
from pipeline.compute.spectrum_job import SpectrumJob
from pipeline.graphs.canonical import Graph, create_graph_from_matrix
from pipeline.graphs.conversion import read_pyg_weights
from pipeline.solver.datatypes.request import Request, create_request
from pipeline.solver.lanczos.ritz import compute_leading_signs
from pipeline.solver.operators.normalisation import normalise_adjacency
from pipeline.solver.operators.reduction import compute_scales, reduce_adjacency

try:
    from torch_geometric.data import Data
    from torch_geometric.transforms import BaseTransform
    from torch_geometric.transforms.add_positional_encoding import add_node_attr
except (ImportError, AttributeError) as error:
    # PyG 2.8 raises AttributeError on PyTorch 2.16, which has no torch.jit.script.
    raise ImportError(
        f"pipeline.pyg needs PyTorch Geometric, which does not import with PyTorch {torch.__version__} ({error}). "
        "Install the pyg extra, which selects versions that work together: pip install '.[pyg]' in the checkout."
    ) from error

# Up to this number of nodes, dense `eigh` is faster than reading a store.
_MAX_DENSE_NODES = 400
# Those arguments of `eigs` and `eigsh` that change how PyG computes its result, and not which.
_SCIPY_ARGUMENTS = {"tol", "v0", "ncv", "maxiter", "rng"}
_IMPORTING_PID = os.getpid()


class AddLaplacianEigenvectorPE(BaseTransform):
    """PyG's transform of that name: the eigenvectors 2 to k + 1 of the normalised Laplacian without self-loops.

    The signs are fixed and not random, and a directed graph is made symmetric, so `is_undirected` changes nothing.
    Of the arguments for SciPy's solvers, only `tol` has a meaning here. `operator` is that of `eigenpairs`.
    Results are cached in spectrum stores.

    Dwivedi et al., "Benchmarking Graph Neural Networks", 2020.

    >>> path = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]), num_nodes=4)
    >>> AddLaplacianEigenvectorPE(k=1)(path).laplacian_eigenvector_pe.flatten()  # √degree · cos(πi / 3), normalised
    tensor([ 0.5774,  0.4082, -0.4082, -0.5774])
    """

    def __init__(
        self,
        k: int,
        attr_name: str | None = "laplacian_eigenvector_pe",
        is_undirected: bool = False,
        *,
        operator: LaplacianName = DEFAULT_OPERATOR,
        **kwargs: Any,
    ) -> None:
        if unknown := sorted(set(kwargs) - _SCIPY_ARGUMENTS):
            raise InputError(f"{unknown[0]!r} is not among this transform's arguments. Correct or remove it.")
        if k < 1:
            raise InputError(f"k={k} requests no eigenvector. Choose 1 or more.")
        self.k, self.attr_name, self.is_undirected, self.tol = (
            k,
            attr_name,
            is_undirected,
            kwargs.get("tol") or DEFAULT_TOL,
        )
        self.operator = operator

    def forward(self, data: Data) -> Data:
        graph = _convert_data(data)
        count = min(self.k + 1, graph.n)
        request = create_request(graph.n, count, tol=self.tol, operator=self.operator)
        if graph.n <= _MAX_DENSE_NODES:
            matrix = normalise_adjacency(reduce_adjacency(graph.adjacency, self.operator))
            vectors = np.linalg.eigh(-matrix.toarray())[1][:, :count]
            if (node_scales := compute_scales(graph.adjacency, self.operator).nodes) is not None:
                vectors = vectors * node_scales[:, None]
            vectors = vectors * compute_leading_signs(np, vectors.T)
        else:
            vectors = _get_stored_eigenvectors(graph, request)
        encoding = torch.zeros(
            graph.n, self.k, dtype=torch.promote_types(getattr(data.edge_weight, "dtype", torch.float32), torch.float32)
        )
        encoding[:, : count - 1] = torch.from_numpy(vectors[:, 1:])
        return add_node_attr(data, encoding.to(data.edge_index.device), self.attr_name)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(k={self.k}{f', operator={self.operator!r}' * (self.operator != DEFAULT_OPERATOR)})"
        )


def _convert_data(data: Data) -> Graph:
    """Return the graph of `data` without self-loops. As in PyG, parallel edges add up."""
    if data.edge_index is None:
        raise InputError("The transform needs data.edge_index. Apply it before ToSparseTensor.")
    sources, targets = data.edge_index.cpu().numpy()
    weights, kept = read_pyg_weights(data), sources != targets
    return create_graph_from_matrix(
        sp.csr_array((weights[kept], (sources[kept], targets[kept])), (data.num_nodes,) * 2)
    )


def _get_stored_eigenvectors(graph: Graph, request: Request) -> np.ndarray:
    job = SpectrumJob(graph, request, Resources())
    if not (spectrum := job.find_existing_spectrum()) and os.getpid() != _IMPORTING_PID:
        # A forked process, such as a DataLoader's worker, cannot use the thread pool or the GPU of its parent.
        with tempfile.TemporaryDirectory() as directory:
            sp.save_npz(path := f"{directory}/{graph.name}.npz", graph.adjacency, compressed=False)
            options = ["--graph", path, f"--k={request.k}", f"--tol={request.tol}", f"--operator={request.operator}"]
            process = subprocess.run(
                [sys.executable, "-m", "pipeline.spectra", *options], capture_output=True, text=True
            )
        if not (spectrum := job.find_existing_spectrum()):
            raise SolverError(process.stderr)
    return (spectrum or job.run()).eigenvectors()
