"""Defaults and choices that the argument parsers need before any numerical library is imported."""

from typing import Final, Literal, get_args

DEFAULT_TOL = 1e-5
LaplacianName = Literal["normalised", "combinatorial", "random-walk"]
LAPLACIAN_NAMES = get_args(LaplacianName)
DEFAULT_OPERATOR: Final = "normalised"
