"""Each entry point names a parameter as its users set it."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

from jobs.errors import format_job_key, format_spectrum_key
from pipeline.cli import format_flag
from pipeline.common.errors import InputError, Parameter, StoreError
from pipeline.common.lease import WriterLease
from pipeline.common.storage import StorageDirectory
from specformer.cli import format_setting


@pytest.mark.parametrize(
    ("format_parameter", "expected"),
    [
        (str, "weights='none', header=False, memory, store"),
        (format_flag, "--weights none, --no-header, --memory, --out"),
        (format_setting, "data.weights=none, data.header=false, --memory, spectrum.store"),
        (format_job_key, "data.weights=none, data.header=false, cluster.memory, spectrum.store"),
        (format_spectrum_key, "spectra.weights=none, spectra.header=false, cluster.memory, spectra.out"),
    ],
)
def test_parameters_are_formatted_after_pickling_and_other_text_is_unchanged(format_parameter, expected):
    parts = Parameter("weights", "none"), ", ", Parameter("header", False), ", ", Parameter("memory"), ", "
    error = pickle.loads(pickle.dumps(InputError("a --memory file: ", *parts, Parameter("store"))))
    assert error.format_message(format_parameter) == f"a --memory file: {expected}"


def test_writing_on_windows_is_refused_before_anything_is_created(monkeypatch):
    lease = WriterLease(StorageDirectory("store"))
    monkeypatch.setattr("pipeline.common.storage.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(StoreError, match="Use Linux, macOS or WSL"), lease:
        pass
    assert not Path("store").exists()
