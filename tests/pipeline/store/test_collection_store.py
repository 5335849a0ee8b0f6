"""The store of a collection."""

from pathlib import Path

import numpy as np
import pytest
import xarray

from benchmarks.baselines.literal_molecules import decompose_molecule
from pipeline import spectra, verify
from pipeline.backends.registry import create_backend
from pipeline.common.errors import StoreError
from pipeline.common.resources import Resources
from pipeline.common.storage import StorageDirectory
from pipeline.compute.collection_job import CollectionJob
from pipeline.solver.batched import decompose_collection
from pipeline.store.collection_store import write_collection_store
from tests.support import graphs as g
from tests.support.molecules import create_random_molecules

MOLECULES = create_random_molecules([4, 1, 6, 9, 4, 2, 30])


def assert_spectra(values, vectors):
    graphs = MOLECULES.graphs
    for graph, size in enumerate(graphs.sizes):
        *_, true_values, true_vectors = decompose_molecule(MOLECULES, graph)
        actual, basis = (
            values[graphs.node_starts[graph] :][:size],
            vectors[graphs.pair_starts[graph] :][: size**2].reshape(size, size),
        )
        np.testing.assert_allclose(actual, true_values, atol=1e-10)
        np.testing.assert_allclose(basis * actual @ basis.T, true_vectors * true_values @ true_vectors.T, atol=1e-6)


def test_a_collections_store_holds_each_graphs_spectrum_and_xarray_reads_it(device):
    store = CollectionJob(MOLECULES.graphs, Resources(device=device), "store").run()
    data = xarray.open_zarr("store")
    assert_spectra(data.eigenvalues.values, data.eigenvectors.values)
    assert "(A + I)" in data.attrs["operator"]
    g.assert_collection_verifies(store)


def test_the_cuda_path_decomposes_them_too(emulated_cuda):
    assert_spectra(*decompose_collection(MOLECULES.graphs, create_backend(emulated_cuda))[:2])


def test_a_corrupt_store_is_computed_again_a_wrong_one_fails_and_a_foreign_one_is_kept():
    job = CollectionJob(MOLECULES.graphs, Resources(device="cpu"), "store")
    good = job.run().spectra
    Path("store/eigenvectors/c.0").unlink()
    with pytest.raises(StoreError, match="corrupt"):
        verify.main(["store"])
    assert job.find_existing_store() is None
    assert_spectra(*job.run().spectra[:2])
    with pytest.raises(StoreError, match="holds another collection"):
        CollectionJob(create_random_molecules([3]).graphs, Resources(), "store").run()
    with pytest.raises(StoreError, match="not a spectrum store of this kind"):
        spectra.main(["--graph", "demo", "--k", "3", "--out", "store", "--overwrite"])
    good.eigenvalues[6] += 1e-3
    write_collection_store(StorageDirectory("forged"), MOLECULES.graphs, good, "cpu", print)
    with pytest.raises(StoreError, match="graph 2 exceed the tolerance"):
        verify.main(["forged"])
