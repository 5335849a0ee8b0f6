"""The user's answers to what a graph file may leave ambiguous."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

FormatName = Literal[
    "edgelist", "counted", "konect", "tuples", "edge-index", "parquet", "adjlist", "sif", "metis", "dimacs",
    "mtx", "matrix", "arrays", "graphml", "gexf", "gml", "pajek",
]  # fmt: skip
FORMAT_NAMES = get_args(FormatName)


@dataclass(frozen=True)
class ReadOptions:
    """`source`, `target` and `weights` are columns, by name or by number from 1. `weights` may also be "none".

    `header` is whether the first row names the columns. With `bipartite`, equal sources and targets are different
    nodes. `member` is a file in an archive. `graph_id` is the column that makes an edge table a collection.
    """

    weights: str | None = None
    header: bool | None = None
    format: FormatName | None = None
    source: str | None = None
    target: str | None = None
    bipartite: bool = False
    member: str | None = None
    graph_id: str | None = None

    @staticmethod
    def from_attributes(settings: Any) -> "ReadOptions":
        """Return the options in the attributes of `settings`: parsed flags, or a section of a config."""
        return ReadOptions(**{name: getattr(settings, name) for name in OPTION_NAMES})


OPTION_NAMES = tuple(field.name for field in fields(ReadOptions))
