"""A small command imports only what it needs."""

import subprocess
import sys

import pytest
import scipy.sparse as sp

from pipeline import open_spectrum
from tests.support import graphs as g

SCRIPT = "import sys; from pipeline.spectra import main; main(); print(*sys.modules, file=open('modules.txt', 'w'))"


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_a_small_graph_is_solved_and_served_without_the_large_libraries(tmp_path):
    torus = g.create_torus(60)
    sp.save_npz("torus.npz", torus[0])
    for expected in ("Computed in", "Already computed"):
        command = [sys.executable, "-c", SCRIPT, "--graph", "torus.npz", "--k", "45", "--out", "s", "--device", "cpu"]
        assert expected in subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert not {"numba", "zarr", "dask", "torch"} & set((tmp_path / "modules.txt").read_text().split())
    g.assert_valid_spectrum(torus, open_spectrum("s"))
