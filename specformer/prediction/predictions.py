"""The table of a trained model's predictions."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from torch import Tensor

from pipeline.backends.cpu.backend import CpuBackend
from pipeline.common.errors import InputError, Parameter
from pipeline.common.output_file import OutputFile
from pipeline.common.resources import Resources
from pipeline.common.text import escape_formula
from pipeline.graph_collections.molecules import OGB_ATOM_KINDS, Molecules
from pipeline.graph_collections.smiles import read_smiles
from pipeline.node_data.datatypes import encode_split
from pipeline.solver.batched import decompose_collection
from pipeline.tables.opening import is_parquet
from specformer.experiments.graph import locate_collection
from specformer.prediction.runs import CompletedRun, LoadedRun
from specformer.tasks.graph import BatchSource, compute_max_pair_count, create_model
from specformer.training.objective import Objective, decode_objective
from specformer.training.placement import resolve_device

_PREFIXES = ("p_", "predicted_")
_BLOCK_ENTRIES = 1 << 22


@dataclass(frozen=True)
class Predictions:
    """A model's `outputs` and any `embeddings` for the rows that have these `ids` and `parts` of the split."""

    ids: np.ndarray
    parts: np.ndarray
    objective: Objective
    outputs: Tensor
    embeddings: Tensor | None

    def build_table(self, rows: slice = slice(None)) -> pd.DataFrame:
        """Return the table of `rows`."""
        objective, regression = self.objective, self.objective.task == "regression"
        values = objective.decode_outputs(self.outputs[rows]).astype(float if regression else np.float32)
        classes = {"class": np.array(objective.names, object)[values.argmax(1)]} if objective.task == "classes" else {}
        tables = [
            pd.DataFrame({"id": self.ids[rows], **classes, "split": self.parts[rows]}),
            pd.DataFrame(values, columns=objective.names).add_prefix(_PREFIXES[regression]),
        ]
        if self.embeddings is not None:
            tables.append(pd.DataFrame(self.embeddings[rows].cpu().numpy()).add_prefix("embedding_"))
        return pd.concat(tables, axis=1)


def predict_run(loaded_run: LoadedRun, embeddings: bool) -> Predictions:
    """Return the predictions of `loaded_run` for all rows of its data, with the hidden state if `embeddings`."""
    predictor, ids = loaded_run.task.get_predictor(), loaded_run.experiment.ids
    if predictor is None:
        raise InputError("This run has no labels to predict. specformer.report draws the filter that it has learned.")
    parts = np.full(len(ids), "", object)
    for name, part in encode_split(predictor.split).items():
        parts[part] = name
    return _compute_predictions(ids, parts, predictor.objective, predictor.compute_outputs, embeddings)


def predict_smiles(completed_run: CompletedRun, path: Path, embeddings: bool, resources: Resources) -> Predictions:
    """Return the predictions of `completed_run` for the SMILES table `path`, with the pooled state if `embeddings`.

    It runs within `resources`, and does not need the training data.
    """
    if tuple(completed_run.seed_result.get("atom_kinds", ())) != OGB_ATOM_KINDS:
        raise InputError(
            Parameter("smiles_file"), " needs a model that was trained on SMILES or on an OGB molecule set. Omit it."
        )
    return _predict_graphs(completed_run, read_smiles(path, completed_run.config.data.smiles), embeddings, resources)


def predict_collection(completed_run: CompletedRun, embeddings: bool, resources: Resources) -> Predictions:
    """Return the predictions of `completed_run` for the collection that its config names, which needs no labels.

    `embeddings` and `resources` are those of `predict_smiles`.
    """
    record = completed_run.directory.get_seed(completed_run.seed).read_schema() or {}
    if not (files := locate_collection(completed_run.config.data)):
        raise InputError(f"{completed_run.config.data.graph} is not a collection's file or directory. Check the path.")
    return _predict_graphs(
        completed_run, files.read_data(has_labels=False).encode_graphs(record), embeddings, resources
    )


def _predict_graphs(run: CompletedRun, molecules: Molecules, embeddings: bool, resources: Resources) -> Predictions:
    objective, device = decode_objective(run.seed_result["objective"]), resolve_device(resources.device)
    model = create_model(molecules, len(objective.names), run.config.model)
    model.to(device).load_state_dict(run.read_weights())
    max_pair_count = compute_max_pair_count(molecules, run.config.model, device, resources.memory)
    batch_source = BatchSource(molecules, decompose_collection(molecules.graphs, CpuBackend()), device, max_pair_count)
    return _compute_predictions(
        molecules.ids,
        np.full(len(molecules.ids), "", object),
        objective,
        partial(batch_source.compute_outputs, model),
        embeddings,
    )


def _compute_predictions(
    ids: np.ndarray, parts: np.ndarray, objective: Objective, compute_outputs: Callable[..., Tensor], embeddings: bool
) -> Predictions:
    rows = np.arange(len(ids))
    outputs = compute_outputs(rows)
    return Predictions(ids, parts, objective, outputs, compute_outputs(rows, embeddings=True) if embeddings else None)


def validate_output_file(file: OutputFile) -> None:
    """Raise InputError unless `file` is a new CSV or Parquet file, or holds unedited predictions."""
    if not is_parquet(file.path) and file.path.suffix.lower() != ".csv":
        raise InputError(
            f"{file.path} is neither a .csv nor a .parquet file. Give ",
            Parameter("output_location"),
            " one of those endings.",
        )
    file.validate_replaceable()


def write_predictions(predictions: Predictions, file: OutputFile) -> None:
    """Atomically write `predictions` to `file`, as CSV or Parquet according to its ending."""

    def convert_block(rows: slice) -> pa.Table:
        table = predictions.build_table(rows)
        if not is_parquet(file.path):
            texts = (name for name, column in table.items() if column.dtype.kind not in "iuf")
            table = table.assign(**{name: table[name].map(escape_formula) for name in texts})
        return pa.Table.from_pandas(table, preserve_index=False)

    row_count = max(1, _BLOCK_ENTRIES // predictions.build_table(slice(1)).shape[1])
    blocks = (convert_block(slice(row, row + row_count)) for row in range(0, len(predictions.ids), row_count))
    first_block, create_writer = (
        next(blocks),
        pyarrow.parquet.ParquetWriter if is_parquet(file.path) else pyarrow.csv.CSVWriter,
    )
    file.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=file.path.parent) as content:
        with create_writer(content, first_block.schema) as writer:
            for block in chain([first_block], blocks):
                writer.write_table(block)
        file.copy_stream(content)
