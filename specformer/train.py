"""Train Specformer from a config. The spectrum is taken from its store, and computed first if there is none."""

__lazy_modules__ = [
    "pipeline.common.resources",
    "specformer.experiments.stored_runs",
    "specformer.results.summary",
    "specformer.settings.schema",
]

import argparse
from pathlib import Path

from pipeline.cli import add_data_root, add_resource_options, parse_positive_integer, run_command
from pipeline.common.resources import Resources
from specformer.cli import format_setting
from specformer.experiments.stored_runs import train_config
from specformer.results.summary import describe_result
from specformer.settings.schema import load_config


def create_parser() -> argparse.ArgumentParser:
    """Return the parser of this command's flags."""
    parser = argparse.ArgumentParser(prog="python -m specformer.train", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a YAML file, or the name of one of the project's, such as cora or own")
    add("overrides", nargs="*", metavar="key=value", help="config overrides, such as train.lr=0.01 or spectrum.k=500")
    add("--out", metavar="RUN", help="the run's directory (default: under ./runs); an unfinished run there is resumed")
    add("--overwrite", action="store_true", help="replace the run in that directory")
    add("--seeds", type=parse_positive_integer, metavar="N", help="train with the seeds 0 to N − 1")
    add("--epochs", type=parse_positive_integer, metavar="N", help="stop after N epochs at the latest")
    add_data_root(parser)
    add_resource_options(parser)
    return parser


def main(argv: list[str] | None = None) -> None:
    arguments = create_parser().parse_intermixed_args(argv)
    flags = [f"train.{name}={value}" for name in ("seeds", "epochs") if (value := getattr(arguments, name))]
    config = load_config(arguments.config, arguments.overrides + flags)

    resources, name = Resources(arguments.memory, arguments.device), Path(arguments.config).stem
    path = Path(arguments.out) if arguments.out else None
    directory, result = train_config(config, name, path, resources, arguments.data_root, arguments.overwrite)
    print(describe_result(result))
    print(f"Run: {directory.path}")


if __name__ == "__main__":
    run_command(main, format_setting)
