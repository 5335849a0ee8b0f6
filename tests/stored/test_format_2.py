"""Stores of the other Laplacians. The fixtures never change."""

import numpy as np
import pytest

from pipeline import open_spectrum
from pipeline.compute.audit import audit_store
from tests.stored.test_format_1 import STORED


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        ("combinatorial", 2 - 2 * np.cos(np.pi * np.arange(4) / 12)),
        ("random-walk", 1 - np.cos(np.pi * np.arange(4) / 11)),
    ],
)
def test_the_store_of_a_path_opens_and_verifies(operator, expected):
    spectrum = open_spectrum(STORED / f"{operator}-format-2.zarr")
    np.testing.assert_allclose(spectrum.eigenvalues, expected, atol=1e-6)
    assert spectrum.store.attributes.request.operator == operator
    assert list(audit_store(spectrum.store))[-1].startswith("no eigenvalue is missing")
