"""Figures of a stored spectrum, and the style that all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.backends.registry import create_backend
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.reduction import reduce_adjacency
from pipeline.solver.planning.density import DensityEstimator
from pipeline.store.reader import Spectrum

_STYLE: Any = {
    # Users' names may hold dollar signs.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "savefig.dpi": 130,
}
SOFTWARE = "specformer-pipeline"
_BIN_COUNT = 80
_DENSITY_DEGREE = 300


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Apply the project's Matplotlib style inside the context."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def create_panels(count: int = 1, width: float = 5.2, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    """Return a figure, and its `count` axes of `width` by `height` inches each."""
    figure = Figure(figsize=(width * count, height))
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def render_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG file that names this project as its software."""
    figure.savefig(content := io.BytesIO(), format="png", metadata={"Software": SOFTWARE})
    return content.getvalue()


def estimate_histogram(spectrum: Spectrum) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return bin edges of λ, the number of eigenvalues of `spectrum` in each bin, and an estimate of the others."""
    store = spectrum.store
    # The bins are shifted, so that the repeated eigenvalues 0, 1 and 2 each fall in the middle of one.
    edges, values = (np.arange(_BIN_COUNT + 2) - 0.5) * 2 / _BIN_COUNT, spectrum.eigenvalues / store.scales.value
    computed, estimated = np.histogram(values, edges)[0], np.zeros(_BIN_COUNT + 1)
    if spectrum.count < spectrum.store.n:
        problem = Problem(
            reduce_adjacency(store.read_graph().adjacency, store.attributes.request.operator), create_backend("cpu"), 1
        )
        density = DensityEstimator(problem, np.random.default_rng(0)).estimate_density(_DENSITY_DEGREE, top=False)
        low, high = values[spectrum.k - 1] if spectrum.k else 0, values[spectrum.k] if spectrum.k_top else 2
        below = density.estimate_count(np.arccos(1 - edges.clip(low, high)))
        # The estimate omits the eigenvalues 0 and 2, so the counts are pinned at both ends.
        below = np.where(edges <= low, spectrum.k, np.where(edges >= high, spectrum.store.n - spectrum.k_top, below))
        estimated = np.diff(below.clip(spectrum.k, spectrum.store.n - spectrum.k_top))
    return store.scales.value * edges, computed, estimated


def draw_density(axes: Axes, spectrum: Spectrum) -> None:
    """Draw the histogram of `spectrum` on `axes`."""
    edges, computed, estimated = estimate_histogram(spectrum)
    if estimated.any():
        axes.stairs(computed + estimated, edges, fill=True, color="0.82", label="left out (estimated)")
    axes.stairs(computed, edges, fill=True, color="C0", label=f"computed: {spectrum.count:,} of {spectrum.store.n:,}")
    axes.set(
        title="Spectral density",
        xlabel="λ",
        ylabel="eigenvalues",
        yscale="log",
        ylim=(0.7, 8 * (computed + estimated).max()),
    )
    set_plain_log_labels(axes)
    axes.legend(loc="upper left", ncols=2, fontsize="small")


def create_store_figure(spectrum: Spectrum) -> Figure:
    """Return a figure with the density, the eigenvalues and the residuals of `spectrum`."""
    figure, (density, ascending, residuals) = create_panels(3, width=4.6)
    figure.suptitle(spectrum.store.attributes.graph["name"])
    draw_density(density, spectrum)
    for part in filter(len, np.split(np.arange(spectrum.count), [spectrum.k])):
        ascending.plot(part + 1, spectrum.eigenvalues[part], ".", markersize=3, color="C0")
    ascending.set(title="Eigenvalues", xlabel="pair", ylabel="λ")
    residuals.semilogy(np.arange(spectrum.count) + 1, spectrum.residuals, ".", markersize=3)
    residuals.axhline(spectrum.store.attributes.tol, color="C3", label="tolerance")
    residuals.set(title="Residuals", xlabel="pair", ylabel="‖Lu − λu‖")
    set_plain_log_labels(residuals)
    residuals.legend()
    return figure


def set_plain_log_labels(axes: Axes) -> None:
    """Label the logarithmic y axis of `axes` in plain text, because math text is disabled."""
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
