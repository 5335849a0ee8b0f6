"""The keys that say how to read a graph file, which a config's data and a job's spectra share."""

from pipeline.readers.options import FormatName
from specformer.settings.loading import Section, Text, optional_field


class GraphFileSection(Section):
    """`graph` with the fields of `ReadOptions`."""

    graph: str
    weights: Text | None = optional_field()
    header: bool | None = optional_field()
    format: FormatName | None = optional_field()
    source: Text | None = optional_field()
    target: Text | None = optional_field()
    bipartite: bool = optional_field(False)
    member: Text | None = optional_field()
    graph_id: Text | None = optional_field()
