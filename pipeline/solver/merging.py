"""Merge overlapping slice results into one spectrum: each pair once, and orthogonal across slice boundaries."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pipeline.backends.threads import limit_blas_threads
from pipeline.solver.cost_model import CostModel
from pipeline.solver.datatypes.eigenpair_view import EigenpairView, choose_node_stride, create_view
from pipeline.solver.datatypes.slices import SPECTRUM_START, EigenpairBlock, SliceResult, VectorWriter
from pipeline.solver.lanczos.basis import BATCH_SIZE, Basis
from pipeline.solver.lanczos.ritz import apply_rayleigh_ritz, fix_signs, measure_pairs
from pipeline.solver.operators.problem import Problem
from pipeline.solver.workers import Workers

log = logging.getLogger(__name__)

# The guaranteed bound on each entry of UᵀU − I.
ORTHOGONALITY_BOUND = 1e-4
_PROBE_COUNT = 64
# For this many pairs, the identity serves as the probes, and the bound is exact.
_MAX_EXACT_PAIR_COUNT = 2 * _PROBE_COUNT
# With 64 probes, the estimate of a row's norm falls below this fraction with a probability of 1e-14.
_MIN_OBSERVED_FRACTION = 0.4


@dataclass(frozen=True)
class MergedSlices:
    """Pairs from one end of the spectrum, of which none is missing up to the value `high`.

    Pairs within one tolerance above `high` are included, because any missing pair there is within a tolerance of them.
    """

    pairs: EigenpairView = field(default_factory=lambda: create_view([]))
    high: float = SPECTRUM_START

    @property
    def proven_count(self) -> int:
        """The number of pairs up to `high`."""
        return int((self.pairs.values <= self.high).sum())

    def merge_result(self, slice_result: SliceResult) -> "MergedSlices | None":
        """Return these pairs merged with `slice_result`, or None if the two do not overlap."""
        pairs = create_view(slice_result.pair_blocks).select_interval(
            SPECTRUM_START, slice_result.high + 1.001 * slice_result.tol
        )
        if slice_result.low == SPECTRUM_START:
            return MergedSlices(pairs, slice_result.high)
        low, high = slice_result.low, min(self.high, slice_result.high)
        if low >= high:
            return None
        # Both hold every pair of the overlap. In its widest gap, rounding cannot put a pair on different sides.
        overlap_values = np.sort(
            np.concatenate([[low, high], *(side.select_interval(low, high).values for side in (self.pairs, pairs))])
        )
        widest = np.diff(overlap_values).argmax()
        boundary = (overlap_values[widest] + overlap_values[widest + 1]) / 2
        return MergedSlices(
            EigenpairView.concatenate(
                [self.pairs.select_interval(SPECTRUM_START, boundary), pairs.select_interval(boundary, np.inf)]
            ),
            slice_result.high,
        )


def merge_slices(slice_results: Iterable[SliceResult]) -> MergedSlices:
    """Return the longest gapless sequence of pairs from the end of the spectrum that `slice_results` contain."""
    merged = MergedSlices()
    for slice_result in sorted(slice_results, key=lambda slice_result: (slice_result.low, slice_result.high)):
        candidate = merged.merge_result(slice_result)
        if candidate is not None and (len(candidate.pairs), candidate.high) > (len(merged.pairs), merged.high):
            merged = candidate
    return merged


def bound_orthogonality_errors(
    workers: Workers, pairs: EigenpairView, n: int, dtype: np.dtype, seed: int
) -> np.ndarray:
    """Return an upper bound on the norm of each row of UᵀU − I, where U holds the vectors of `pairs` on `n` nodes.

    `workers` share one pass over U, in `dtype`, with probes from `seed`.
    """
    multiply_probes = partial(_multiply_probes, workers.get_problem, pairs, dtype, seed)
    image = sum(workers.map_ranges(multiply_probes, range(0, n, choose_node_stride(len(pairs)))))
    scale = 1 if len(pairs) <= _MAX_EXACT_PAIR_COUNT else _MIN_OBSERVED_FRACTION * np.sqrt(_PROBE_COUNT)
    return np.linalg.norm(image - _draw_probes(len(pairs), seed), axis=1) / scale


def _draw_probes(count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, count])
    return np.eye(count) if count <= _MAX_EXACT_PAIR_COUNT else rng.standard_normal((count, _PROBE_COUNT))


@limit_blas_threads()
def _multiply_probes(
    get_problem: Callable[[], Problem], pairs: EigenpairView, dtype: np.dtype, seed: int, first_nodes: range
) -> np.ndarray:
    """Return the terms of UᵀU times the probes of `seed` that come from the blocks of `pairs` at `first_nodes`."""
    backend, n = (problem := get_problem()).backend, problem.n
    xp = backend.xp
    probes = xp.asarray(_draw_probes(len(pairs), seed).astype(dtype))
    image = xp.zeros(probes.shape)
    for begin in first_nodes:
        # The parts are used where they are mapped, because gathering them would take longer than the products.
        parts = [
            (xp.asarray(positions), xp.asarray(np.ascontiguousarray(part, dtype)))
            for positions, part in pairs.iterate_blocks(slice(begin, min(begin + first_nodes.step, n)))
        ]
        mixed = xp.zeros((probes.shape[1], parts[0][1].shape[1]), dtype)
        for positions, part in parts:
            backend.add_product(mixed, probes[positions].T, part)
        for positions, part in parts:
            image[positions] += backend.compute_inner_products(part, mixed)
    return backend.to_host(image)


def reorthogonalise_pairs(
    workers: Workers, pairs: EigenpairView, cost_model: CostModel, write_vectors: VectorWriter, seed: int
) -> EigenpairView:
    """Return `pairs`, with vectors near the orthogonality bound replaced by joint Ritz vectors on `workers`.

    Vectors from different slices overlap by up to residual / gap, so these lie at slice boundaries. They are made
    orthogonal only to each other, since a rotation among them leaves the other rows' norms unchanged. `cost_model`
    limits the memory, `write_vectors` stores the replacements, and `seed` fixes the probes.
    """
    bounds = bound_orthogonality_errors(workers, pairs, cost_model.n, cost_model.dtype, seed)
    is_violating = bounds > 0.9 * ORTHOGONALITY_BOUND
    log.debug("%d vectors to orthogonalise, worst bound %.1e", is_violating.sum(), bounds.max())
    if not is_violating.any():
        return pairs
    kept = pairs[~is_violating]
    # If both ends contain copies of one eigenvalue, a vector that is orthogonal to all others is one more copy.
    locked = kept if bounds.max() > 0.01 else kept[:0]
    repair_pairs = partial(_repair_pairs, workers.get_problem, locked, cost_model, write_vectors, seed)
    return EigenpairView.concatenate([kept, *workers.map_tasks(repair_pairs, [pairs[is_violating]])]).sort_by_value()


@limit_blas_threads()
def _repair_pairs(
    get_problem: Callable[[], Problem],
    locked: EigenpairView,
    cost_model: CostModel,
    write_vectors: VectorWriter,
    seed: int,
    repaired: EigenpairView,
) -> EigenpairView:
    """Return the Ritz pairs in the span of `repaired`, orthogonal to `locked`."""
    problem = get_problem()
    operator = problem.create_operator(cost_model.dtype, capacity=cost_model.capacity)
    buffer = problem.get_buffer(min(cost_model.capacity, 2 * len(repaired)), cost_model.dtype)
    basis = Basis(operator, buffer, np.random.default_rng(seed), None)
    basis.lock_stored_pairs(locked)
    pair_blocks: list[EigenpairBlock] = []
    while len(repaired):
        basis.evict_locked_vectors()
        count = min(len(repaired), len(basis.free_rows))
        vectors, repaired = basis.load_pairs(repaired[:count]), repaired[count:]
        for row in range(0, count, 4 * BATCH_SIZE):
            basis.orthonormalise_block(row, min(4 * BATCH_SIZE, count - row))
        apply_rayleigh_ritz(operator, vectors)
        fix_signs(operator, vectors)
        pair_blocks.append(
            EigenpairBlock(*measure_pairs(operator, vectors), write_vectors(problem.backend.to_host(vectors)))
        )
        basis.lock_block(pair_blocks[-1])
    return create_view(pair_blocks)
