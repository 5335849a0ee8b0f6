"""The stored form of the solver's types. Keys are literals, so renaming a field cannot change a stored format."""

from typing import Any

import numpy as np

from pipeline.common.defaults import DEFAULT_OPERATOR
from pipeline.solver.datatypes.request import Request
from pipeline.solver.datatypes.slices import Slice
from pipeline.solver.lanczos.state import LanczosState

type Record = dict[str, Any]


def encode_request(request: Request) -> Record:
    """Return the JSON record of `request`."""
    record: Record = {"k": request.k, "k_top": request.k_top, "tol": request.tol, "seed": request.seed}
    return record if request.operator == DEFAULT_OPERATOR else record | {"operator": request.operator}


def decode_request(record: Record) -> Request:
    """Return the request that `record` encodes."""
    return Request(
        record["k"], record["k_top"], record["tol"], record["seed"], record.get("operator", DEFAULT_OPERATOR)
    )


def encode_slice(spectrum_slice: Slice) -> Record:
    """Return the JSON record of `spectrum_slice`."""
    optional = {"steep": spectrum_slice.is_steep, "helpers": spectrum_slice.helper_count}
    return {key: value for key, value in optional.items() if value} | {
        "top": spectrum_slice.top,
        "low": spectrum_slice.low,
        "high": spectrum_slice.high,
        "quota": spectrum_slice.max_pair_count,
        "tol": spectrum_slice.tol,
        "seed": spectrum_slice.seed,
        "expected": spectrum_slice.estimated_pair_count,
        "basis_bytes": spectrum_slice.basis_bytes,
        "dense_limit": spectrum_slice.dense_limit,
        "shift_invert": spectrum_slice.shift_invert,
        "sharpness": spectrum_slice.sharpness,
        "seconds": spectrum_slice.estimated_seconds,
        "lanczos_vectors": spectrum_slice.estimated_vector_count,
    }


def decode_slice(record: Record) -> Slice:
    """Return the slice that `record` encodes."""
    return Slice(
        top=record["top"],
        low=record["low"],
        high=record["high"],
        max_pair_count=record["quota"],
        tol=record["tol"],
        seed=record["seed"],
        estimated_pair_count=record["expected"],
        basis_bytes=record["basis_bytes"],
        dense_limit=record["dense_limit"],
        shift_invert=record["shift_invert"],
        sharpness=record["sharpness"],
        # Records without this key mark the steep filter by its sharpness.
        is_steep=record.get("steep", record["sharpness"] == 6.5),
        helper_count=record.get("helpers", 0),
        estimated_seconds=record["seconds"],
        estimated_vector_count=record["lanczos_vectors"],
    )


def encode_lanczos_state(state: LanczosState) -> tuple[Record, list[np.ndarray]]:
    """Return the scalars of `state` as a JSON record, and its projected matrix as three two-dimensional arrays."""
    record = {
        "next_check": state.next_check,
        "taken": state.vector_count,
        "restarts": state.restart_count,
        "finished": state.is_finished,
        "may_skip": state.was_reorthogonalised,
        "damping": state.damping,
        "random_state": state.random_state,
    }
    return record, [
        state.ritz_values[None],
        np.reshape(state.alphas, (-1, state.block_size)),
        np.vstack(state.couplings),
    ]


def decode_lanczos_state(record: Record, arrays: list[np.ndarray]) -> LanczosState:
    """Return the state that `encode_lanczos_state` turned into `record` and `arrays`."""
    (ritz_values,), alphas, couplings = arrays
    block_size, ritz_count = couplings.shape[1], len(ritz_values)
    return LanczosState(
        ritz_values,
        list(alphas.reshape(-1, block_size, block_size)),
        [couplings[:ritz_count], *couplings[ritz_count:].reshape(-1, block_size, block_size)],
        next_check=record["next_check"],
        vector_count=record["taken"],
        restart_count=record["restarts"],
        is_finished=record["finished"],
        was_reorthogonalised=record["may_skip"],
        damping=record["damping"],
        random_state=record["random_state"],
    )
