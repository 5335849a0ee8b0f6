"""Print and save one table of several runs, ordered by validation score, with paired differences."""

__lazy_modules__ = ["specformer.results.comparison"]

import argparse
from pathlib import Path

from pipeline.cli import run_command
from pipeline.common.output_file import OutputFile
from pipeline.common.text import escape_formula
from specformer.cli import format_setting
from specformer.results.comparison import compare_runs, format_comparison


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m specformer.compare", description=__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="directories that specformer.train wrote")
    parser.add_argument("--out", type=Path, default=Path("comparison.csv"), metavar="FILE", help="default: %(default)s")
    arguments = parser.parse_intermixed_args(argv)
    print(format_comparison(table := compare_runs(arguments.runs)))
    escaped_columns = {name: table[name].map(escape_formula) for name in ("run", "graph")}
    OutputFile(arguments.out).write_content(table.assign(**escaped_columns).to_csv(index=False).encode())
    print(f"Table: {arguments.out}")


if __name__ == "__main__":
    run_command(main, format_setting)
