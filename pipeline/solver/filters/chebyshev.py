"""Polynomials of the operator that amplify one interval of the spectrum relative to the rest."""

from functools import partial
from typing import Protocol

import numpy as np

from pipeline.backends.base import Array
from pipeline.solver.operators.operator import MIN_PANEL_WIDTH, Operator
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.recurrence import Recurrence, create_chebyshev_polynomial, create_series
from pipeline.solver.operators.row_map import RowMap

# A filter's sharpness is its degree times the half-width of its interval, in angle.
SHARPNESSES = (3.7, 7.0, 10.0, 14.0, 20.0, 28.0, 40.0, 56.0)
# The steep low-pass serves intervals that end below MAX_STEEP_ANGLE. Its response falls to a thousandth within them.
# A steeper one would leave rounding errors above the tolerance in float32.
STEEP_SHARPNESS, MAX_STEEP_ANGLE = 9.0, 2.0
# Its stop band begins at this multiple of the interval's end.
_STOP_BAND_RATIO = 1.05
_KAISER_BETA = 4.0
# The response at the edges is about a fifth of the peak. A lower one would lose float32 digits in proportion.
_MIN_EDGE_RESPONSE = 0.1
_PARABOLA_CURVATURE = 0.7


def get_main_lobe_width(sharpness: float) -> float:
    """Return the half-width of the main lobe at this `sharpness`, in half-widths of the filter's interval."""
    return 1.4 if sharpness == SHARPNESSES[0] else 1 + 2.2 / sharpness


class Filter(Protocol):
    """A function f of the operator, which Lanczos is run on."""

    # Whether f peaks at about 1.
    is_bounded: bool

    def apply(self, block: Array, out: Array) -> None:
        """Write f(I − M) x for each row x of `block` to `out`, which may be `block`."""

    def compute_response(self, values: np.ndarray) -> np.ndarray:
        """Return f at `values`. It has one peak, and is positive around it."""


def compute_angle(value: float) -> float:
    """Return θ such that `value` = 1 − cos θ. A polynomial of degree d resolves angles of about π / d everywhere."""
    return 2 * float(np.arcsin(np.sqrt(np.clip(value / 2, 0, 1))))


def compute_value(theta: float) -> float:
    """Return the value 1 − cos θ at the angle `theta`."""
    return 2 * float(np.sin(min(theta, np.pi) / 2)) ** 2


class ChebyshevFilter:
    """A polynomial of `operator` that passes the angles in [`low`, `high`], with a degree that `sharpness` sets.

    If it `is_steep`, it is the Chebyshev polynomial that oscillates above `high`. No other of its degree falls faster.
    """

    is_bounded = True

    def __init__(self, operator: Operator, low: float, high: float, sharpness: float, is_steep: bool = False) -> None:
        self._operator = operator
        # A slice's interval may widen between rounds.
        if is_steep and high < 1.2 * MAX_STEEP_ANGLE:
            stop_angle = _STOP_BAND_RATIO * high
            degree = max(1, round(sharpness / (2 * np.arcsinh(np.tan(stop_angle / 2))) - 0.2))
            self._recurrence = create_chebyshev_polynomial(degree, float(np.cos(stop_angle)))
        else:
            self._recurrence = create_series(_design_window(low, high, sharpness))
        self._row_map = RowMap(
            partial(operator.apply_polynomial, self._recurrence),
            partial(_apply_remotely, operator.top, self._recurrence),
            MIN_PANEL_WIDTH,
        )

    def apply(self, block: Array, out: Array) -> None:
        self._operator.run_map(self._row_map, block, out)

    def compute_response(self, values: np.ndarray) -> np.ndarray:
        return self._recurrence.evaluate(1 - np.clip(values, 0, 2))


def _apply_remotely(top: bool, recurrence: Recurrence, problem: Problem, block: Array, out: Array) -> None:
    problem.create_operator(block.dtype, top).apply_polynomial(recurrence, block, out)


def _design_window(low: float, high: float, sharpness: float) -> np.ndarray:
    """Return the series w_j g_j cos(j c): a shape g around the angle c, smoothed by a Kaiser window w.

    It passes the angles in [`low`, `high`]. With `low` ≤ 0 it is a low-pass with c = 0, and needs half the degree. At
    the lowest `sharpness`, g is a delta function. Above that it is a parabola as wide as the interval, which needs a
    higher degree and passes fewer values outside it. A flat top is avoided, because Lanczos separates nearly equal
    values slowly.
    """
    high = min(high, np.pi)
    half_width = high if low <= 0 else (high - low) / 2
    length = max(max(sharpness, SHARPNESSES[0]) / half_width, 1.5)
    orders = np.arange(int(length) + 1)
    window = np.i0(_KAISER_BETA * np.sqrt(1 - (orders / length) ** 2))
    window[0] /= 2
    if sharpness > SHARPNESSES[0]:
        # The cosine transform of 1 − curvature · t² on [−1, 1], divided by its value at zero.
        x = orders[1:] * half_width
        transform = (1 - _PARABOLA_CURVATURE) * np.sin(x) / x + 2 * _PARABOLA_CURVATURE * (
            np.sin(x) - x * np.cos(x)
        ) / x**3
        window[1:] *= transform / (1 - _PARABOLA_CURVATURE / 3)
    edges = np.cos(np.outer([max(low, 0), high], orders))
    centre = 0.0
    if low > 0:
        # The mirror image at −c skews the peak, so c is moved until both edges are equally high.
        left, right = low, high
        for _ in range(30):
            centre = (left + right) / 2
            at_low, at_high = edges @ (window * np.cos(orders * centre))
            left, right = (centre, right) if at_low > at_high else (left, centre)
    coefficients = window * np.cos(orders * centre)
    coefficients /= coefficients @ np.cos(orders * centre)
    # A very low degree can dip below zero inside a wide interval.
    coefficients[0] += max(0.0, _MIN_EDGE_RESPONSE - (edges @ coefficients).min())
    return coefficients
