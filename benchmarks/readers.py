"""Time the reading of ten million edges from CSV and Parquet, and of a million in each other format."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import igraph
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.io
import scipy.sparse as sp

from benchmarks.harness import print_header, print_row
from pipeline.common.resources import keep_freed_memory
from pipeline.datasets.loading import load_graph
from pipeline.graphs.canonical import create_graph_from_edges


def time_reading(path: Path, format_name: str | None = None) -> float:
    started = time.perf_counter()
    load_graph(str(path), format=format_name)
    return time.perf_counter() - started


def time_edge_lists(directory: Path, edge_count: int = 10_000_000, n: int = 1_000_000) -> None:
    print_header("Ids", "CSV, seconds", "Parquet, seconds")
    ends = np.random.default_rng(0).integers(n, size=(2, edge_count))
    for kind, ids in ("integers", np.arange(n) * 1009), ("names", [f"user{i}" for i in range(n)]):
        table = pa.table([pa.array(ids).take(end) for end in ends], ["source", "target"])
        pyarrow.csv.write_csv(table, directory / "edges.csv")
        pyarrow.parquet.write_table(table, directory / "edges.parquet")
        print_row([kind, *(time_reading(directory / f"edges.{end}") for end in ("csv", "parquet"))])


def time_formats(directory: Path, edge_count: int = 1_000_000, n: int = 100_000) -> None:
    sources, offsets = np.random.default_rng(0).integers(1, n, size=(2, edge_count))
    adjacency = create_graph_from_edges(sources, (sources + offsets) % n, n).adjacency
    edges = (np.array(sp.triu(adjacency).nonzero()).T + 1).tolist()
    rows = [" ".join(map(str, row)) for row in np.split(adjacency.indices + 1, adjacency.indptr[1:-1])]
    graph, counts = igraph.Graph(n, np.array(edges) - 1), f"{n} {len(edges)}\n"

    def write_edges(header: str, template: str, footer: str = "") -> Callable[[Path], object]:
        return lambda path: path.write_text(header + "".join(template.format(*edge) for edge in edges) + footer)

    gexf_nodes = "".join(f'<node id="{node + 1}"/>' for node in range(n))
    gexf_header = f'<gexf xmlns="http://www.gexf.net/1.2draft"><graph><nodes>{gexf_nodes}</nodes><edges>'
    writers: dict[str, Callable[[Path], object]] = {
        "edgelist": write_edges("", "{} {}\n"),
        "counted": write_edges(counts, "{} {}\n"),
        "konect": write_edges(f"% sym unweighted\n% {len(edges)} {n} {n}\n", "{} {}\n"),
        "tuples": write_edges("", "({}, {})\n"),
        "edge-index": lambda path: np.savetxt(path, np.array(edges).T, "%d"),
        "adjlist": lambda path: path.write_text("".join(f"{node + 1} {row}\n" for node, row in enumerate(rows))),
        "sif": write_edges("", "n{} pp n{}\n"),
        "metis": lambda path: path.write_text(counts + "\n".join(rows)),
        "dimacs": write_edges(f"p edge {counts}", "e {} {}\n"),
        "mtx": lambda path: scipy.io.mmwrite(path, adjacency),
        "matrix": lambda path: np.savetxt(path, np.ones((1414, 1414)), "%d"),
        "graphml": lambda path: graph.write_graphml(str(path)),
        "gexf": write_edges(gexf_header, '<edge source="{}" target="{}"/>\n', "</edges></graph></gexf>"),
        "gml": lambda path: graph.write_gml(str(path)),
        "pajek": lambda path: graph.write_pajek(str(path)),
    }
    print_header("Format", "Seconds")
    for name, write_file in writers.items():
        write_file(path := directory / f"graph.{name}")
        print_row([name, time_reading(path, name)])


if __name__ == "__main__":
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        time_edge_lists(Path(scratch))
        time_formats(Path(scratch))
