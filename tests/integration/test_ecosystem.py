"""The project inside other people's code: xarray, Dask, and an installation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dask.array
import numpy as np
import pytest
import xarray

from pipeline.common.resources import Resources
from pipeline.compute.spectrum_job import ensure_spectrum
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.datatypes.request import Request
from tests.support import graphs as g
from tests.support.documentation import ROOT


def test_a_store_opens_lazily_in_xarray_and_dask():
    spectrum = ensure_spectrum(create_graph_from_matrix(g.create_cycle(50)[0]), Request(5), Resources(), "store")
    for lazy in (xarray.open_zarr("store").eigenvectors.data, dask.array.from_zarr("store", "eigenvectors")):
        assert isinstance(lazy, dask.array.Array)
        np.testing.assert_array_equal(lazy.compute(), spectrum.eigenvectors())


@pytest.mark.slow
def test_a_wheel_runs_both_stages_and_names_its_configs_outside_the_checkout():
    ignored = shutil.ignore_patterns("__pycache__")
    for name in ("pipeline", "specformer", "jobs", "configs"):
        shutil.copytree(ROOT / name, f"source/{name}", ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    install = (
        "-m",
        "pip",
        "install",
        "--no-compile",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "site",
        "./source",
    )
    subprocess.run([sys.executable, *install], check=True, capture_output=True)
    for kind in ("*.py", "*.yaml", "*.jinja"):
        expected = sum(len(list((ROOT / name).rglob(kind))) for name in ("pipeline", "specformer", "jobs", "configs"))
        assert len(list(Path("site").rglob(kind))) == expected
    environment = os.environ | {"PYTHONPATH": "site"}
    files = f"data.graph={ROOT}/examples/citations.csv", f"data.nodes={ROOT}/examples/papers.csv", "data.label=topic"
    for command in (
        [
            "-c",
            "import specformer.settings.loading as c; assert '/site/' in str(c.BUILTIN_CONFIG_DIRECTORY.absolute())",
        ],
        ["-m", "pipeline.spectra", "--graph", f"{ROOT}/examples/citations.csv", "--k", "all"],
        [
            "-m",
            "specformer.train",
            "own",
            "search=null",
            *files,
            "model.p_feat=0",
            "model.p_prop=0",
            "model.p_tran=0",
            "--epochs",
            "2",
        ],
    ):
        process = subprocess.run([sys.executable, *command], env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "source", ["raise ModuleNotFoundError('torch_geometric')", "import torch.jit; torch.jit.absent"]
)
def test_the_transform_names_the_extra_if_pyg_does_not_import(source, monkeypatch):
    Path("torch_geometric.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    for name in [name for name in sys.modules if name.startswith(("torch_geometric", "pipeline.pyg"))]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=r"pip install '\.\[pyg\]'"):
        import pipeline.pyg  # noqa: F401
