"""Training and loading runs from Python."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from pipeline.common.errors import InputError
from pipeline.common.output_file import OutputFile
from pipeline.common.resources import Resources
from pipeline.graph_collections.batch_arrays import serialise_collection
from pipeline.graphs.conversion import convert_to_graph
from pipeline.node_data.schema import Schema, decode_schema
from specformer.experiments.stored_runs import train_config
from specformer.prediction import runs
from specformer.prediction.predictions import predict_run
from specformer.settings.loading import format_overrides
from specformer.settings.schema import Config, load_config

_PYG_NODE_ARRAYS = ("x", "y", "train_mask", "val_mask", "test_mask")


@dataclass(frozen=True)
class Run:
    """One seed of the run at `path`. `result` is the run's result.json, and `config` is that of `model`.

    `schema` describes a user's node data, and is None for a data set. `predictions` is `specformer.predict`'s table.
    """

    path: Path
    config: Config
    result: dict[str, Any]
    model: torch.nn.Module
    schema: Schema | None
    predictions: pd.DataFrame


def load_run(
    path: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    seed: int | None = None,
    device: str = "auto",
    memory: str | float | None = None,
) -> Run:
    """Return the run at `path`, loaded on `device` within `memory`. `seed` defaults to the best one on validation.

    `settings` name other data to predict on, as in {"data.graph": "new.csv"}.

    >>> _ = train_run(None, config="demo", settings={"spectrum.k": 0, "train.epochs": 1}, out="first")
    >>> load_run("first").predictions.shape
    (20000, 11)
    """
    overrides = format_overrides(settings or {})
    loaded = runs.load_run(path, overrides, seed, Resources(memory, device), None, runs.names_data(overrides))
    record = loaded.directory.get_seed(loaded.seed).read_schema()
    schema, predictions = decode_schema(record) if record else None, predict_run(loaded, embeddings=False).build_table()
    return Run(Path(path), loaded.seed_config, loaded.result, loaded.task.model.eval(), schema, predictions)


def train_run(
    graph: Any,
    nodes: pd.DataFrame | None = None,
    *,
    out: str | Path,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    memory: str | float | None = None,
) -> Run:
    """Train `config` with the overrides `settings` into the run `out`, on `device` within `memory`, and load it.

    `graph` is a table of edges, any graph that `pipeline.eigenpairs` takes, a PyG data set or list of labelled graphs,
    or None for that of the config. `nodes` is a node table; a PyG `Data` with `y` needs none. Both are saved in the
    directory OUT-data, which the run reads later. `config` defaults to "own", or to "own-graphs" for many graphs. With
    `overwrite`, an earlier run in `out` is replaced.

    >>> edges = pd.DataFrame({"source": range(39), "target": range(1, 40)})
    >>> nodes = pd.DataFrame({"id": range(40), "label": ["left"] * 20 + ["right"] * 20})
    >>> run = train_run(edges, nodes, out="line", settings={"search": None, "train.epochs": 2})
    >>> list(run.predictions)
    ['id', 'class', 'split', 'p_left', 'p_right']
    """
    out, files = Path(out).absolute(), {}
    for key, (suffix, content) in _serialise_data(graph, nodes).items():
        # The name depends on the content, so that new data never replaces what an existing run needs.
        path = out.with_name(f"{out.name}-data") / f"{key}.{hashlib.sha256(content).hexdigest()[:12]}{suffix}"
        OutputFile(path).write_content(content)
        files[f"data.{key}"] = str(path)
    config = config or ("own-graphs" if _is_collection(graph) else "own")
    run_config = load_config(config, format_overrides(files | dict(settings or {})))
    train_config(run_config, Path(config).stem, out, Resources(memory, device), None, overwrite)
    return load_run(out, device=device, memory=memory)


def _is_collection(graph: Any) -> bool:
    """Return whether `graph` is a list of graphs, or a PyTorch data set."""
    return isinstance(graph, (list, tuple, torch.utils.data.Dataset))


def _serialise_data(graph: Any, nodes: pd.DataFrame | None) -> dict[str, tuple[str, bytes]]:
    """Return the ending and the content of a file for each of `graph` and `nodes` that is given, by its config key."""
    if _is_collection(graph):
        if nodes is not None:
            raise InputError("A collection's graphs hold their own features and labels. Leave out `nodes`.")
        return {"graph": (".npz", serialise_collection(graph))}
    files = {}
    if isinstance(graph, pd.DataFrame):
        files["graph"] = ".parquet", graph.rename(columns=str).to_parquet(index=False)
    elif graph is not None:
        if hasattr(graph, "nodes") and list(graph) != list(range(len(graph))):
            raise InputError("The graph's nodes have names, which would be lost. Pass its edges as a DataFrame.")
        entries = sp.coo_array(convert_to_graph(graph).adjacency)
        files["graph"] = _serialise_arrays(row=entries.row, col=entries.col, data=entries.data, shape=entries.shape)
    if nodes is not None:
        files["nodes"] = ".parquet", nodes.rename(columns=str).to_parquet()
    elif getattr(graph, "y", None) is not None and not isinstance(graph, pd.DataFrame):
        tensors = {name: getattr(graph, name, None) for name in _PYG_NODE_ARRAYS}
        arrays = {
            name: tensor.detach().cpu().to_dense().numpy() for name, tensor in tensors.items() if tensor is not None
        }
        files["nodes"] = _serialise_arrays(**arrays)
    return files


def _serialise_arrays(**arrays: Any) -> tuple[str, bytes]:
    np.savez(content := io.BytesIO(), **arrays)
    return ".npz", content.getvalue()
