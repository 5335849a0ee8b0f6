"""The figure of a store."""

from pathlib import Path

import numpy as np
import pytest

from pipeline import plot
from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from pipeline.compute.spectrum_job import ensure_spectrum
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.reporting.figures import estimate_histogram
from pipeline.solver.datatypes.request import Request
from tests.support import graphs as g


def test_a_store_is_drawn_with_an_estimate_of_what_it_leaves_out():
    matrix, values = g.attach_eigenvalues(g.create_random_graph(1500, 8))
    spectrum = ensure_spectrum(create_graph_from_matrix(matrix), Request(100, 30), Resources(), "my.zarr")
    edges, computed, rest = estimate_histogram(spectrum)
    assert (computed.sum(), rest.sum()) == (130, pytest.approx(1370))
    assert np.abs(np.cumsum(computed + rest - np.histogram(values, edges)[0])).max() < 25
    for _ in range(2):
        plot.main(["my.zarr"])
    assert Path("my.png").read_bytes().startswith(b"\x89PNG")
    Path("photo.png").write_bytes(b"mine")
    with pytest.raises(InputError, match="was not written by this command"):
        plot.main(["my.zarr", "--out", "photo.png"])
