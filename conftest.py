import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import fsspec
import pytest
import torch
from hypothesis import settings

from pipeline.backends import cuda
from tests.support import servers, strict_cupy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    """Give each test its own stores and working directory."""
    if root := os.environ.get("SPECFORMER_DATA"):
        monkeypatch.setenv("SPECFORMER_DATA", str(Path(root).resolve()))
    monkeypatch.setenv("SPECFORMER_STORES", str(tmp_path / "spectra"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.chdir(tmp_path)
    # Jobs and Dask's workers set variables.
    with mock.patch.dict(os.environ):
        yield tmp_path / "spectra"


@pytest.fixture
def data_root():
    if not os.environ.get("SPECFORMER_DATA"):
        pytest.skip("needs real data under SPECFORMER_DATA")
    return Path(os.environ["SPECFORMER_DATA"])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and cuda.get_cuda_error():
        pytest.skip(cuda.get_cuda_error())
    return request.param


@pytest.fixture
def emulated_cuda(monkeypatch):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    monkeypatch.setitem(sys.modules, "cupy", strict_cupy.create_module())
    monkeypatch.setattr(cuda, "get_cuda_error", lambda: None)
    return "cuda"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch_device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    return torch.device(request.param)


@pytest.fixture
def s3(monkeypatch):
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    with servers.start_s3_server(monkeypatch) as client:
        yield client
