"""The stored spectrum that a config requests."""

import logging

import numpy as np
import scipy.sparse as sp

from pipeline.common.defaults import DEFAULT_OPERATOR
from pipeline.common.errors import InputError, StoreError
from pipeline.common.resources import Resources
from pipeline.compute.spectrum_job import ensure_spectrum
from pipeline.graphs.canonical import Graph
from pipeline.solver.datatypes.request import Request, create_request
from pipeline.solver.operators.components import find_components
from pipeline.store.catalogue import StoreKey, find_compatible_spectrum
from pipeline.store.format import is_store_finished
from pipeline.store.reader import Spectrum, Store
from specformer.settings.schema import SpectrumConfig

log = logging.getLogger(__name__)

_MAX_FULL_SPECTRUM_NODES, _DEFAULT_PAIR_COUNT, _MAX_COMPONENT_COUNT = 3000, 500, 500


def select_spectrum_graph(config: SpectrumConfig, graph: Graph) -> Graph | None:
    """Return the graph whose spectrum `config` uses for `graph`, or None if there is no spectrum to use.

    Each component adds a column to U. So that U stays linear in the graph's size, `k: auto` leaves out the edges of
    all but the 500 largest components, and of any that tie with the next. Message passing still covers those.
    """
    if config.k != "auto" or graph.n <= _MAX_FULL_SPECTRUM_NODES:
        return graph
    components = find_components(graph.adjacency)
    sizes = np.sort(components.sizes[components.has_edge])
    is_stored = config.store and is_store_finished(config.store)
    if len(sizes) <= _MAX_COMPONENT_COUNT or (
        is_stored and Store(config.store or "").attributes.graph["fingerprint"] == graph.fingerprint
    ):
        return graph
    is_kept = components.sizes[components.labels] > sizes[-_MAX_COMPONENT_COUNT - 1]
    adjacency = sp.csr_array(sp.diags_array(is_kept, dtype=graph.adjacency.dtype) @ graph.adjacency)
    adjacency.eliminate_zeros()
    return (
        Graph(adjacency.sorted_indices(), graph.node_ids, f"{graph.name}-largest-components") if adjacency.nnz else None
    )


def create_config_request(config: SpectrumConfig, graph: Graph) -> Request:
    """Return the request that `config` makes for `graph`."""
    k: int | str = "all" if config.k == "auto" else config.k
    if config.k == "auto" and graph.n > _MAX_FULL_SPECTRUM_NODES:
        # Each component contributes a zero eigenvalue, which carries no other information.
        k = min(graph.n - config.k_top, _DEFAULT_PAIR_COUNT + int(find_components(graph.adjacency).has_edge.sum()) - 1)
    return create_request(graph.n, k, config.k_top, config.tol)


def find_spectrum(config: SpectrumConfig, graph: Graph, resources: Resources, is_version_1: bool = False) -> Spectrum:
    """Return the spectrum of `graph` from the store that `config` names, or from any compatible one.

    If there is none, it is computed within `resources`. With `is_version_1`, a named store may have any tolerance,
    as in the stored runs of that format.
    """
    request = create_config_request(config, graph)
    key = StoreKey(graph.name, graph.fingerprint, request)
    # A store of any seed is accepted, because predictions do not depend on the basis of an eigenspace.
    if config.store is None and (spectrum := find_compatible_spectrum(key, any_seed=True, verify_remote=False)):
        return spectrum
    if config.store is None or not is_store_finished(config.store):
        return ensure_spectrum(graph, request, resources, config.store)
    validate_operator(store := Store(config.store))
    if (stored_graph := store.attributes.graph)["fingerprint"] != graph.fingerprint:
        raise StoreError(
            f"{store.directory} was made from another graph ({stored_graph['name']}, {stored_graph['nodes']:,} nodes, "
            f"{stored_graph['edges']:,} edges), not from {graph.name}. Correct spectrum.store, or leave it out."
        )
    spectrum = store.select_pairs(request.k, request.k_top)
    if not is_version_1 and store.attributes.request.tol > request.tol and store.find_compatible_pairs(request) is None:
        raise StoreError(
            f"{store.directory} has the tolerance {store.attributes.request.tol:g}, which does not meet "
            f"spectrum.tol={request.tol:g}. Raise spectrum.tol, or leave out spectrum.store."
        )
    return spectrum


def validate_operator(store: Store) -> None:
    """Raise StoreError unless `store` is of the normalised Laplacian, for whose spectrum the models are built."""
    if (operator := store.attributes.request.operator) != DEFAULT_OPERATOR:
        raise StoreError(
            f"{store.directory} holds the {operator} Laplacian's pairs, but the models need the normalised one's. "
            "Name a store that was computed without --operator."
        )


def drop_partial_eigenspaces(spectrum: Spectrum) -> Spectrum:
    """Return `spectrum` without any repeated eigenvalue that is only partly included, since that part is arbitrary."""
    bottom, top = spectrum.count_truncated_multiplicities()
    if bottom + top == spectrum.count:
        raise InputError(
            f"All {spectrum.count:,} eigenpairs are a subset of the copies of a repeated eigenvalue "
            f"({spectrum.eigenvalues[0]:.6g}), so predictions would depend on which. Raise spectrum.k."
        )
    for copy_count, column in ((bottom, spectrum.k - 1), (top, spectrum.k)):
        if copy_count:
            value = spectrum.eigenvalues[column]
            log.info(
                "The request ends inside the repeated eigenvalue %.6g. Its %d copies are left out.", value, copy_count
            )
    return Spectrum(spectrum.store, spectrum.k - bottom, spectrum.k_top - top)
