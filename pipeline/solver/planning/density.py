"""How many eigenvalues lie below each point, estimated by the kernel polynomial method."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from pipeline.solver.operators.problem import Problem

PROBE_COUNT = 16


@dataclass(frozen=True)
class Density:
    """`counts[i]` estimates the number of values at angles up to `angles[i]`, smoothed over about `resolution`."""

    angles: np.ndarray
    counts: np.ndarray
    resolution: float

    def estimate_count(self, angles: np.ndarray | float) -> np.ndarray:
        """Return the estimated number of values up to each of `angles`."""
        return np.asarray(np.interp(angles, self.angles, self.counts))

    def estimate_angle(self, count: float) -> float:
        """Return the estimated angle below which there are `count` values."""
        return float(np.interp(count, self.counts, self.angles, right=np.pi))


class DensityEstimator:
    """Chebyshev moments μ_j = trace T_j(M) from random sign vectors, extended on demand."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        probes = (2 * rng.integers(2, size=(PROBE_COUNT, problem.n), dtype=np.int8) - 1).astype(np.float32)
        # The eigenvalues 0 and 2 are counted exactly, so that the smoothing does not spread them over their neighbours.
        self._components = problem.components
        self._components.remove_end_vectors(probes)
        self._moment_iterator = problem.create_operator(probes.dtype).iterate_moments(
            problem.backend.xp.asarray(probes)
        )
        self._moments: list[float] = []

    def estimate_density(self, degree: int, top: bool) -> Density:
        """Return the density from `degree` moments, measured from the top of the spectrum if `top`.

        count(θ) = (μ_0 θ + 2 Σ g_j μ_j sin(jθ) / j) / π, where Jackson's factors g keep it monotonic.
        """
        self._moments.extend(islice(self._moment_iterator, max(0, degree - len(self._moments))))
        moments, orders = np.array(self._moments[:degree]) / PROBE_COUNT, np.arange(degree)
        if top:
            moments[1::2] *= -1
        step = np.pi / (degree + 1)
        jackson = ((degree - orders + 1) * np.cos(step * orders) + np.sin(step * orders) / np.tan(step)) / (degree + 1)
        sines = -np.fft.rfft(jackson * moments / np.maximum(orders, 1), 16 * degree).imag
        angles = np.linspace(0, np.pi, len(sines))
        counts = np.maximum.accumulate((moments[0] * angles + 2 * sines) / np.pi)
        return Density(angles, counts + len(self._components.find_end_components(top)), step)
