"""What the `specformer` commands share: arguments, and the names of parameters in error messages."""

import argparse

from pipeline.cli import add_data_root, add_resource_options, format_flag
from pipeline.common.errors import Parameter
from pipeline.readers.options import OPTION_NAMES

_TABLE_PARAMETERS = ("nodes", "id", "label", "task", "unlabelled", "features", "categorical", "spelling", "smiles")
_CONFIG_KEYS = {
    name: f"data.{name}"
    for name in (*_TABLE_PARAMETERS, "split", "split_file", "split_time", "graph_labels", "edge_label", *OPTION_NAMES)
}
_CONFIG_KEYS |= {name: f"spectrum.{name}" for name in ("k", "k_top", "tol", "store")}
_FLAGS = {
    "output_location": "--out",
    "overwrite_run": "--overwrite",
    "smiles_file": "--smiles",
    # A config has no key for these two, but the trainer uses the store that this command writes.
    "overwrite": "pipeline.spectra --overwrite",
    "seed": "pipeline.spectra --seed",
}


def format_setting(parameter: Parameter) -> str:
    """Return `parameter` as the config override or the flag that sets it in the `specformer` commands."""
    if key := _CONFIG_KEYS.get(parameter.name):
        return format_override(key, parameter.value)
    return _FLAGS.get(parameter.name) or format_flag(parameter)


def format_override(key: str, value: object) -> str:
    """Return `key=value` in YAML's spelling, or `key` alone if `value` is None."""
    return key if value is None else f"{key}={str(value).lower() if isinstance(value, bool) else value}"


def create_run_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """Return the parser of a `command` that reads a completed run, with this `description`."""
    parser = argparse.ArgumentParser(
        prog=f"python -m specformer.{command}", description=description, allow_abbrev=False
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="the directory that specformer.train wrote")
    add(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="other or moved files, such as data.nodes=nodes.csv",
    )
    add("--seed", type=int, metavar="S", help="the seed whose weights to use (default: the best on validation)")
    add_data_root(parser)
    add_resource_options(parser)
    return parser
