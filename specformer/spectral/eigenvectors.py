"""The eigenvectors U as a differentiable operator, applied one block of rows at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from pipeline.graphs.conversion import convert_to_graph
from pipeline.solver.operators.normalisation import normalise_adjacency
from pipeline.store.reader import Spectrum, open_spectrum
from specformer.ops.products import compute_product, multiply_matrices
from specformer.ops.sparse import SparseMatrix, create_sparse_matrix
from specformer.settings.loading import validate_settings
from specformer.settings.schema import SpectrumConfig
from specformer.spectral.graph_operators import OPERATOR_BUILDERS, OperatorName
from specformer.spectral.row_sources import Nodes, Residence, RowSource, TensorRows, open_rows
from specformer.spectral.spectrum_lookup import drop_partial_eigenspaces, find_spectrum, validate_operator

# A block's activations should fit the cache on a CPU, and amortise the kernel launches on a GPU.
BLOCK_ACTIVATIONS = {"cpu": 1 << 20, "cuda": 1 << 24}
_MIN_BAND_RADIUS = 0.02
_MAX_ERROR_GROWTH, _MAX_ERROR_GROWTH_BFLOAT16 = 100, 8


class Eigenvectors:
    """U of L = U Λ Uᵀ. Create it with `of_graph`, `of_store` or `of_arrays`.

    `source` holds the rows. Products are rounded to its precision, and summed in float32.

    >>> cycle = Eigenvectors.of_graph(sp.eye_array(4, k=1) + sp.eye_array(4, k=3), "all")
    >>> cycle.filter(torch.tensor([1.0, 0, 0, 0]), torch.tensor([[4.0], [0], [0], [0]])).T.round(decimals=3)
    tensor([[1., 1., 1., 1.]])
    """

    def __init__(
        self, eigenvalues: np.ndarray, source: RowSource, graph: Callable[[], sp.csr_array] | None, k_top: int
    ) -> None:
        self.eigenvalues, self.source, self._graph, self._k_top = eigenvalues, source, graph, k_top
        self.n, self.device, self.dtype = source.n, source.device, source.dtype
        self.signal_dtype = torch.promote_types(self.dtype, torch.float32)
        # Values that models derive from the spectrum alone, and would otherwise compute in every pass.
        self.cache: dict[object, Any] = {}

    @staticmethod
    def of_store(
        spectrum: Spectrum | str | Path,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        residence: Residence = "streamed",
        leading_nodes: np.ndarray | None = None,
        adjacency: sp.csr_array | None = None,
    ) -> "Eigenvectors":
        """Return the eigenvectors of `spectrum`, a store's location or the result of `open_spectrum`.

        Products run on `device` in `dtype`. `residence` is "device", "host" or "streamed". Rows that are loaded into
        memory start with `leading_nodes`, so that a range of those needs no gathering. Messages pass along
        `adjacency`, by default the store's graph.
        """
        spectrum = spectrum if isinstance(spectrum, Spectrum) else open_spectrum(spectrum)
        validate_operator(spectrum.store)
        source = open_rows(spectrum, torch.device(device), dtype, residence, leading_nodes)

        def get_adjacency() -> sp.csr_array:
            return spectrum.store.read_graph().adjacency if adjacency is None else adjacency

        return Eigenvectors(spectrum.eigenvalues, source, get_adjacency, spectrum.k_top)

    @staticmethod
    def of_graph(
        graph: Any,
        k: int | Literal["all"],
        k_top: int = 0,
        device: torch.device | str = "cpu",
        residence: Residence = "device",
    ) -> "Eigenvectors":
        """Return the `k` smallest and `k_top` largest eigenvectors of `graph`, which `pipeline.eigenpairs` accepts.

        The store is computed once. As in training, a repeated eigenvalue that is only partly included is dropped.
        `device` and `residence` are those of `of_store`.
        """
        config = validate_settings(SpectrumConfig, {"k": k, "k_top": k_top}, Path("of_graph"))
        if config.is_empty:
            return Eigenvectors.create_empty(convert_to_graph(graph).adjacency, torch.device(device))
        spectrum = drop_partial_eigenspaces(find_spectrum(config, convert_to_graph(graph), Resources()))
        return Eigenvectors.of_store(spectrum, device, residence=residence)

    @staticmethod
    def of_arrays(eigenvalues: Any, vectors: Any, graph: Any = None, k_top: int = 0) -> "Eigenvectors":
        """Return the n × k `vectors`, an array or a tensor that keeps its device and precision, for `eigenvalues`.

        Message passing and the polynomial need `graph`. `k_top` is the number of eigenvalues that are from the top.
        """
        values = torch.as_tensor(eigenvalues).cpu().double().numpy()
        source = TensorRows(torch.as_tensor(vectors).contiguous())
        return Eigenvectors(values, source, None if graph is None else lambda: convert_to_graph(graph).adjacency, k_top)

    @staticmethod
    def create_empty(adjacency: sp.csr_array, device: torch.device) -> "Eigenvectors":
        """Return no eigenvectors of the graph `adjacency`, for a model without a spectrum on `device`."""
        rows = TensorRows(torch.empty(adjacency.shape[0], 0, device=device))
        return Eigenvectors(np.zeros(0), rows, lambda: adjacency, 0)

    @cached_property
    def adjacency(self) -> sp.csr_array:
        if self._graph is None:
            raise InputError("This model needs the graph's edges. Pass the graph to Eigenvectors.of_arrays.")
        return self._graph()

    def validate_node_count(self, node_count: int) -> None:
        """Raise InputError unless `node_count`, the number of rows of features, is that of the graph."""
        if node_count != self.n:
            raise InputError(f"There are features for {node_count:,} nodes, but eigenvectors for {self.n:,}.")

    def get_operator(self, name: OperatorName) -> SparseMatrix:
        """Return the graph's sparse operator `name`, which is built on first use."""
        if name not in self.cache:
            matrix = OPERATOR_BUILDERS[name](self.adjacency)
            self.cache[name] = create_sparse_matrix(matrix, self.device, self.signal_dtype, is_symmetric=name == "gcn")
        return self.cache[name]

    @property
    def band(self) -> tuple[float, float]:
        """The centre and the radius of the interval of excluded eigenvalues."""
        low, high = np.concatenate([[0], self.eigenvalues, [2]])[len(self.eigenvalues) - self._k_top :][:2]
        return (low + high) / 2, max((high - low) / 2, _MIN_BAND_RADIUS)

    @cached_property
    def _band_operator(self) -> tuple[SparseMatrix, float]:
        """B = (c − L) / r, which maps the band c ± r of excluded eigenvalues to [−1, 1], and the norm of B."""
        centre, radius = self.band
        matrix = sp.csr_array(normalise_adjacency(self.adjacency) + (centre - 1) * sp.eye_array(self.n)) / radius
        return create_sparse_matrix(matrix, self.device, self.signal_dtype), max(centre, 2 - centre) / radius

    def compute_band_powers(self, signal: Tensor, coefficients: Tensor, order: int) -> list[Tensor]:
        """Return Bʲ (I − U Uᵀ) `signal` for j = 1 to `order`, where `coefficients` is Uᵀ `signal`."""
        if len(self.eigenvalues) == self.n:
            return [torch.zeros_like(signal)] * order
        (matrix, norm), powers, growth = self._band_operator, [signal - self.synthesise(coefficients)], 1.0
        for _ in range(order):
            power, growth = matrix @ powers[-1], growth * norm
            # B amplifies the rounding errors that lie in the span of U.
            if growth > (_MAX_ERROR_GROWTH if self.dtype.itemsize > 2 else _MAX_ERROR_GROWTH_BFLOAT16):
                power, growth = power - self.synthesise(self.analyse(power)), 1.0
            powers.append(power)
        return powers[1:]

    def filter(self, response: Tensor, signal: Tensor) -> Tensor:
        """Return U diag(`response`) Uᵀ `signal`, differentiable in both. `response` has a gain for each eigenvalue."""
        if response.shape != self.eigenvalues.shape or signal.ndim != 2 or len(signal) != self.n:
            raise InputError(
                f"The response needs {len(self.eigenvalues):,} entries and the signal {self.n:,} rows of columns, "
                f"but their shapes are {tuple(response.shape)} and {tuple(signal.shape)}."
            )
        return self.synthesise(response.to(signal.dtype)[:, None] * self.analyse(signal))

    def analyse(self, signal: Tensor) -> Tensor:
        """Return Uᵀ `signal`."""
        return _Transform.apply(signal, self.source, None, True)

    def synthesise(self, coefficients: Tensor, nodes: np.ndarray | None = None) -> Tensor:
        """Return U[`nodes`] `coefficients`, by default for all nodes."""
        return _Transform.apply(coefficients, self.source, nodes, False)

    def synthesise_blocks(
        self, coefficients: Tensor, nodes: np.ndarray, width: int, backward_per_block: bool = False
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield (part, U[nodes[part]] `coefficients`), in parts sized for activations of this `width`.

        With `backward_per_block`, the caller back-propagates through each block before it takes the next, so that U is
        read only once.
        """
        if not backward_per_block and torch.is_grad_enabled() and coefficients.requires_grad:
            yield slice(None), self.synthesise(coefficients, nodes)
            return
        max_rows = max(64, BLOCK_ACTIVATIONS.get(self.device.type, 1 << 24) // max(width, coefficients.shape[1]))
        for part, block in self.source.iterate_blocks(nodes, max_rows):
            assert isinstance(part, slice)
            yield part, compute_product(block, coefficients, self.dtype)


class _Transform(torch.autograd.Function):
    """Analysis and synthesis are each other's adjoints, so the backward pass streams U again and saves nothing."""

    @staticmethod
    def forward(context: Any, operand: Tensor, source: RowSource, nodes: Nodes, analyse: bool) -> Tensor:
        context.adjoint = source, nodes, not analyse
        rows = source.count if analyse else source.n if nodes is None else len(nodes)
        result = operand.new_zeros(rows, operand.shape[1])
        rounded = operand if analyse else operand.to(source.dtype)
        for part, block in source.iterate_blocks(nodes):
            if analyse:
                result += multiply_matrices(block.T, operand[part].to(source.dtype))
            else:
                result[part] = multiply_matrices(block, rounded).to(operand.dtype)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        return _Transform.apply(gradient, *context.adjoint), None, None, None
