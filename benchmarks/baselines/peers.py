"""Other eigensolvers at their best settings. Run as a module, it times one of them on a saved graph.

Each takes the normalised adjacency N and returns its eigenpairs at one end, to a residual of `tol`.
"""

import json
import signal
import sys
import time

import numpy as np
import scipy.sparse as sp


def choose_dtype(tol: float) -> type:
    return np.float32 if tol >= 4e-6 else np.float64


def eigsh(matrix: sp.csr_array, k: int, top: bool, tol: float) -> tuple:
    from scipy.sparse.linalg import eigsh

    return eigsh(matrix.astype(choose_dtype(tol)), k, which="SA" if top else "LA", tol=tol)


def shift_invert(matrix: sp.csr_array, k: int, top: bool, tol: float) -> tuple:
    """With a symmetric ordering, which fills in far less than the default one."""
    from scipy.sparse.linalg import LinearOperator, eigsh, splu

    shift = (-1 if top else 1) * (1 + 1e-7)
    shifted = (matrix - shift * sp.eye_array(matrix.shape[0])).tocsc()
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=1, options={"SymmetricMode": True})
    print("factorised", flush=True)
    return eigsh(matrix, k, sigma=shift, OPinv=LinearOperator(matrix.shape, factors.solve, dtype=float), tol=tol / 2)


def primme(matrix: sp.csr_array, k: int, top: bool, tol: float) -> tuple:
    import primme

    blocks = {"maxBlockSize": 16, "ncv": 160} if k > 64 else {}
    single = sp.csr_matrix(matrix.astype(choose_dtype(tol)))
    return primme.eigsh(
        single, k, which="SA" if top else "LA", tol=tol, aNorm=1.0, raise_for_unconverged=False, **blocks
    )


def dense(matrix: sp.csr_array, k: int, top: bool, tol: float) -> tuple:
    from scipy.linalg import eigh

    n = matrix.shape[0]
    subset = [0, k - 1] if top else [n - k, n - 1]
    return eigh(
        matrix.astype(choose_dtype(tol)).toarray().T, subset_by_index=subset, overwrite_a=True, check_finite=False
    )


def cupy_eigsh(matrix: sp.csr_array, k: int, top: bool, tol: float) -> tuple:
    import cupyx.scipy.sparse
    from cupyx.scipy.sparse.linalg import eigsh

    on_gpu = cupyx.scipy.sparse.csr_matrix(sp.csr_matrix(matrix.astype(choose_dtype(tol))))
    return tuple(array.get() for array in eigsh(on_gpu, k, which="SA" if top else "LA", tol=tol))


def cupy_dense(matrix: sp.csr_array, k: int, top: bool, tol: float) -> tuple:
    import cupy

    values, vectors = cupy.linalg.eigh(cupy.asarray(matrix.astype(choose_dtype(tol)).toarray()))
    part = slice(0, k) if top else slice(-k, None)
    return values[part].get(), vectors[:, part].get()


PEERS = {peer.__name__: peer for peer in (eigsh, shift_invert, primme, dense, cupy_eigsh, cupy_dense)}


def main(name: str, graph: str, k: str, top: str, tol: str, cap: str) -> None:
    """Prints the call's time, the time at which it ended, and its result. The alarm ends the process at the cap."""
    matrix, peer = sp.csr_array(sp.load_npz(graph)), PEERS[name]
    peer(sp.diags_array(np.linspace(-0.9, 0.9, 200), format="csr"), 2, False, 1e-3)
    print("started", flush=True)
    signal.setitimer(signal.ITIMER_REAL, float(cap))
    started = time.perf_counter()
    values, vectors = peer(matrix, int(k), top == "True", float(tol))
    seconds, ended = time.perf_counter() - started, time.time()
    signal.setitimer(signal.ITIMER_REAL, 0)
    residual = np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max(initial=0)
    overlap = abs(vectors.T @ vectors - np.eye(len(values))).max(initial=0)
    result = {"seconds": seconds, "ended": ended, "residual": float(residual), "overlap": float(overlap)}
    print(json.dumps(result | {"values": np.sort(1 - values.astype(float)).tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
