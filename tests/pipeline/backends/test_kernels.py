"""The kernels against NumPy and SciPy."""

import ctypes
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import Chebyshev

from pipeline.backends import cuda
from pipeline.backends.cpu import tall_skinny_matmul as skinny
from pipeline.backends.cpu.transposition import transpose_block
from pipeline.backends.registry import create_backend
from pipeline.solver.lanczos.orthogonal import rotate_basis
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.recurrence import create_chebyshev_polynomial, create_series
from pipeline.solver.operators.row_map import run_locally
from tests.support import graphs as g


def assert_series_matches(device, dtype, vectors):
    # The hub's row is long enough to be summed in two levels.
    matrix = g.add_pendant_paths(g.create_random_graph(500, 6), 0, 17_000)
    rng = np.random.default_rng(0)
    block, coefficients = rng.standard_normal((vectors, matrix.shape[0])), rng.standard_normal(6)
    operator = Problem(matrix, device, 1000).create_operator(np.dtype(dtype), top=True)

    def apply_negated_adjacency(x):
        # In extended precision: SciPy's own float64 sum over the hub's row is the less accurate one.
        return g.build_laplacian(matrix).astype(np.longdouble) @ x - x

    terms = [block.T, apply_negated_adjacency(block.T)]
    while len(terms) < len(coefficients):
        terms.append(2 * apply_negated_adjacency(terms[-1]) - terms[-2])
    for count in (2, 3, 6):
        actual = device.to_host(
            operator.apply_polynomial(create_series(coefficients[:count]), device.xp.asarray(block.astype(dtype)))
        )
        expected = np.tensordot(coefficients[:count], terms[:count], 1).T
        np.testing.assert_allclose(actual, expected, rtol=0, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "vectors"), [("float32", 3), ("float32", 45), ("float64", 20)])
def test_a_chebyshev_series_matches_the_literal_recurrence(device, dtype, vectors):
    assert_series_matches(create_backend(device), dtype, vectors)


@pytest.mark.parametrize("degree", [1, 2, 17, 200])
def test_a_chebyshev_polynomial_keeps_its_small_values_accurate_in_float32(device, degree):
    n, stop_band_end = 1000, np.cos(min(9 / degree, 2))
    angles = 2 * np.pi * np.arange(0, n // 2, 7) / n
    vectors = np.cos(np.outer(angles, np.arange(n)))
    polynomial = Chebyshev.basis(degree, (-1, stop_band_end))
    expected = polynomial(np.cos(angles)) / polynomial(1)
    recurrence, backend = create_chebyshev_polynomial(degree, stop_band_end), create_backend(device)
    np.testing.assert_allclose(recurrence.evaluate(np.cos(angles)), expected, rtol=1e-7, atol=1e-12)
    operator = Problem(g.create_cycle(n)[0], backend, 1000).create_operator(np.dtype(np.float32))
    actual = backend.to_host(operator.apply_polynomial(recurrence, backend.xp.asarray(vectors.astype(np.float32))))
    gains = (actual * vectors).sum(axis=1) / (vectors**2).sum(axis=1)
    np.testing.assert_allclose(gains, expected, rtol=1e-6 * degree**2, atol=1e-6 * degree / polynomial(1))


def test_the_back_end_without_numba_computes_the_same_series():
    assert_series_matches(create_backend("cpu", uses_numba=False), "float32", 45)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_cuda_source_computes_the_same_series(emulated_cuda, dtype):
    assert_series_matches(create_backend(emulated_cuda), dtype, 37)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nvrtc_compiles_the_cuda_kernel(dtype):
    spec = find_spec("nvidia") or pytest.skip("needs NVIDIA's NVRTC package")
    libraries = [
        path for directory in spec.submodule_search_locations for path in Path(directory).rglob("libnvrtc.so.*")
    ]
    nvrtc, program, size = ctypes.CDLL(str(sorted(libraries)[0])), ctypes.c_void_p(), ctypes.c_size_t()
    source = cuda.get_kernel_source(np.dtype(dtype)).encode()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"step.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--gpu-architecture=sm_90"))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(1 << 16))
    assert status == 0, log.value
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    assert size.value > 0


@given(
    m=st.integers(1, 70),
    size=st.integers(1, 70),
    n=st.integers(1, 5000),
    threads=st.integers(1, 3),
    dtype=st.sampled_from(["float32", "float64"]),
    vector_bytes=st.sampled_from([32, 64]),
)
def test_the_tall_skinny_products_match_matmul_at_any_shape(m, size, n, threads, dtype, vector_bytes):
    rng, bounds = np.random.default_rng(0), np.arange(threads + 1) * n // threads
    basis, block, coefficients = (rng.random(shape).astype(dtype) for shape in ((m, n), (size, n), (size, m)))
    matrix, rtol = rng.random((size, size)).astype(dtype), 100 * np.finfo(dtype).eps
    expected = matrix @ (block + coefficients @ basis)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skinny, "VECTOR_BYTES", vector_bytes)
        np.testing.assert_allclose(skinny.compute_inner_products(basis, block, bounds), basis @ block.T, rtol)
        skinny.combine_rows(block, coefficients, basis, True, bounds)
        skinny.combine_rows(block, matrix, block, False, bounds)
    np.testing.assert_allclose(block, expected, rtol)


@given(count=st.integers(1, 32), n=st.integers(1, 300), threads=st.integers(1, 3), dtype=st.sampled_from(["f4", "f8"]))
def test_a_panel_holds_the_permuted_transpose_of_its_block(count, n, threads, dtype):
    rng, bounds = np.random.default_rng(0), np.arange(threads + 1) * n // threads
    block, positions = rng.random((count, n)).astype(dtype), rng.permutation(n).astype(np.uint32)
    panel, expected, unpacked = np.zeros((n, 32), dtype), np.zeros((n, 32), dtype), np.empty_like(block)
    expected[positions, :count] = block.T
    transpose_block(block, positions, panel, True, bounds)
    transpose_block(unpacked, positions, panel, False, bounds)
    np.testing.assert_array_equal(panel, expected)
    np.testing.assert_array_equal(unpacked, block)


@pytest.mark.parametrize("fixed_count", [0, 3, 7])
def test_a_rotation_that_leaves_leading_vectors_unchanged_equals_the_full_product(device, fixed_count):
    rng, backend = np.random.default_rng(0), create_backend(device)
    basis, rotation = rng.standard_normal((12, 500)), np.eye(12)
    rotation[fixed_count:, fixed_count:] = np.linalg.qr(rng.standard_normal((12 - fixed_count,) * 2))[0]
    rotate_basis(backend, rotated := backend.xp.asarray(basis.copy()), backend.xp.asarray(rotation[:7]), run_locally)
    np.testing.assert_allclose(backend.to_host(rotated)[:7], rotation[:7] @ basis, atol=1e-12)
