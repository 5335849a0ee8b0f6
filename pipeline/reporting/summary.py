"""The text that the commands print about a graph and a spectrum."""

__lazy_modules__ = ["pipeline.solver.operators.components"]

from pipeline.common.defaults import DEFAULT_OPERATOR
from pipeline.graphs.canonical import Graph
from pipeline.solver.operators.components import find_components
from pipeline.store.reader import Spectrum


def describe_graph(graph: Graph) -> str:
    """Return one line with the name and the size of `graph`."""
    component_count = len(find_components(graph.adjacency).sizes)
    return (
        f"{graph.name}: {graph.n:,} nodes, {graph.edge_count:,} {'weighted ' * graph.is_weighted}edges, "
        f"{component_count:,} component{'s' * (component_count != 1)}"
    )


def describe_spectrum(spectrum: Spectrum) -> str:
    """Return the eigenvalue ranges, the worst residual and the location of `spectrum`."""
    store, values, lines = spectrum.store, spectrum.eigenvalues, []
    if (operator := store.attributes.request.operator) != DEFAULT_OPERATOR:
        lines.append(f"Operator: the {operator} Laplacian")
    ends = ("smallest", values[: spectrum.k], -1), ("largest", values[spectrum.k :], 0)
    for (name, part, inner_index), copy_count in zip(ends, spectrum.count_truncated_multiplicities(), strict=True):
        if len(part):
            lines.append(f"{len(part):,} {name} eigenvalues: {part[0]:.6g} to {part[-1]:.6g}")
        if copy_count:
            lines.append(
                f"  The request ends inside the repeated eigenvalue {part[inner_index]:.6g}: {copy_count:,} of its "
                "copies are "
                "included."
            )
    lines.append(
        f"Worst residual: {spectrum.residuals.max():.1e} (tolerance {store.attributes.tol:.2g}, {store.dtype})"
    )
    if spectrum.count < len(store.eigenvalues):
        columns = [f"first {spectrum.k:,}"] * bool(spectrum.k) + [f"last {spectrum.k_top:,}"] * bool(spectrum.k_top)
        lines.append(
            f"They are the {' and the '.join(columns)} columns of a larger store. Give an output location to copy them."
        )
    return "\n".join([*lines, f"Store: {store.directory}"])
