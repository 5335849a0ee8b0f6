"""Write each node's or molecule's id, predicted class and probabilities, or its predicted values, as CSV or Parquet."""

__lazy_modules__ = [
    "pipeline.common.resources",
    "specformer.prediction.predictions",
    "specformer.prediction.runs",
    "specformer.results.run_directory",
]

from pathlib import Path

from pipeline.cli import run_command
from pipeline.common.resources import Resources
from specformer.cli import create_run_parser, format_setting
from specformer.prediction.predictions import (
    predict_collection,
    predict_run,
    predict_smiles,
    validate_output_file,
    write_predictions,
)
from specformer.prediction.runs import load_completed_run, names_data, open_completed_run
from specformer.results.run_directory import RunDirectory


def main(argv: list[str] | None = None) -> None:
    parser = create_run_parser("predict", __doc__)
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="a .csv or .parquet file (default: predictions.csv in the run)")
    add("--embeddings", action="store_true", help="add the columns of the last layer's state")
    add("--smiles", type=Path, metavar="FILE", help="predict for the new molecules in this table")
    arguments = parser.parse_intermixed_args(argv)
    name = f"predictions-{arguments.smiles.stem}.csv" if arguments.smiles else "predictions.csv"
    output_path = arguments.out or Path(arguments.run, name)
    validate_output_file(output_file := RunDirectory.open_existing(arguments.run).get_output_file(output_path))
    completed_run = open_completed_run(arguments.run, arguments.overrides, arguments.seed)
    resources = Resources(arguments.memory, arguments.device)
    if arguments.smiles:
        predictions = predict_smiles(completed_run, arguments.smiles, arguments.embeddings, resources)
    elif (has_new_data := names_data(arguments.overrides)) and completed_run.has_collection_schema:
        predictions = predict_collection(completed_run, arguments.embeddings, resources)
    else:
        loaded_run = load_completed_run(completed_run, resources, arguments.data_root, has_new_data)
        predictions = predict_run(loaded_run, arguments.embeddings)
    write_predictions(predictions, output_file)
    print(f"Predictions for {len(predictions.ids):,} rows: {output_path}")


if __name__ == "__main__":
    run_command(main, format_setting)
