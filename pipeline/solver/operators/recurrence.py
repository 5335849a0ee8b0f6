"""Polynomials of an operator M, as the three-term recurrences that evaluate them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Recurrence:
    """y_{j+1} = a M y_j + b z + c y_{j−1} from y_0 = x, with one (a, b, c) of `steps` for each degree.

    z is x if `adds_input`, and otherwise y_j.
    """

    steps: tuple[tuple[float, float, float], ...]
    adds_input: bool

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """Return the polynomial's values at `points`."""
        previous, current = np.zeros(np.shape(points)), np.ones(np.shape(points))
        for a, b, c in self.steps:
            previous, current = current, a * points * current + b * (1 if self.adds_input else current) + c * previous
        return current


def create_series(coefficients: np.ndarray) -> Recurrence:
    """Return Clenshaw's recurrence b_j = c_j x + 2 M b_{j+1} − b_{j+2} for Σ c_j T_j(M), with the `coefficients` c."""
    *others, last = coefficients.tolist()
    steps = [(2.0 if order else 1.0, coefficient, -1.0) for order, coefficient in enumerate(others)][::-1]
    # The last b is a multiple of x, so it is never formed.
    steps[0] = steps[0][0] * last, steps[0][1], 0.0
    if len(steps) > 1:
        steps[1] = steps[1][0], steps[1][1] - last, 0.0
    return Recurrence(tuple(steps), True)


def create_chebyshev_polynomial(degree: int, stop_band_end: float) -> Recurrence:
    """Return the Chebyshev polynomial of `degree` that oscillates on [−1, `stop_band_end`], scaled to 1 at 1.

    Unlike its series, this recurrence has no cancellation, so even its small values are accurate in float32.
    """
    centre, radius = (stop_band_end - 1) / 2, (stop_band_end + 1) / 2
    # The ratio of the values at 1 of two consecutive unscaled polynomials.
    ratio = radius / (1 - centre)
    steps = [(ratio / radius, -centre * ratio / radius, 0.0)]
    for _ in range(degree - 1):
        previous_ratio, ratio = ratio, 1 / (2 * (1 - centre) / radius - ratio)
        steps.append((2 * ratio / radius, -2 * centre * ratio / radius, -ratio * previous_ratio))
    return Recurrence(tuple(steps), False)
