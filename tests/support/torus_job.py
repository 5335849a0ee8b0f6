"""The spectrum that the tests of whole commands compute. Its slices take long enough to be interrupted."""

from pathlib import Path

import yaml

from pipeline.common.storage import StorageDirectory
from pipeline.store.reader import open_spectrum
from tests.support import graphs as g
from tests.support.commands import save_edges

TORUS = g.create_torus(110)


def write_job_file(**content):
    save_edges("torus.txt", TORUS[0])
    Path("job.yaml").write_text(yaml.safe_dump(content))
    return "job.yaml"


def assert_torus_store(location="store", k=700, k_top=100):
    spectrum = open_spectrum(location)
    assert (spectrum.k, spectrum.k_top) == (k, k_top)
    g.assert_valid_spectrum(TORUS, spectrum)
    assert ".staging" not in StorageDirectory(location).list_sizes()
