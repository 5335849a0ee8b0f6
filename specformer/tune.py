"""Search for a config's best settings on validation data, and test those with new seeds."""

__lazy_modules__ = [
    "pipeline.common.resources",
    "pipeline.compute.cluster",
    "specformer.results.summary",
    "specformer.settings.schema",
    "specformer.tuning.driver",
    "specformer.tuning.study",
]

import argparse
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from pipeline.cli import add_data_root, add_resource_options, parse_positive_integer, run_command
from pipeline.common.resources import Resources, resolve_memory_budget
from pipeline.compute.cluster import connect_to_scheduler, start_local_cluster
from specformer.cli import format_setting
from specformer.results.summary import describe_result
from specformer.settings.schema import load_config
from specformer.tuning.driver import run_search
from specformer.tuning.study import create_search


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m specformer.tune", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a YAML file, or the name of one of the project's, such as own")
    add("overrides", nargs="*", metavar="key=value", help="config overrides; the search leaves these keys alone")
    add("--out", type=Path, required=True, metavar="DIRECTORY", help="where the search is kept, and resumed")
    add("--trials", type=parse_positive_integer, default=30, metavar="N", help="the number of trials (default: 30)")
    add("--seeds", type=parse_positive_integer, default=3, metavar="N", help="new seeds for the best (default: 3)")
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--workers", type=parse_positive_integer, metavar="N", help="run the trials in N processes on this machine"
    )
    add_exclusive("--scheduler", metavar="ADDRESS", help="run the trials on a running Dask cluster")
    add_data_root(parser)
    add_resource_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    config, resources = (
        load_config(arguments.config, arguments.overrides),
        Resources(arguments.memory, arguments.device),
    )
    overridden_keys = (text.partition("=")[0] for text in arguments.overrides)
    search = create_search(config, overridden_keys, arguments.out, resources, arguments.data_root)
    with ExitStack() as stack:

        @cache
        def get_workers() -> Resources:
            if arguments.scheduler:
                return replace(resources, scheduler=stack.enter_context(connect_to_scheduler(arguments.scheduler)))
            memory = resolve_memory_budget(resources.memory) / (arguments.workers + 1)
            return replace(
                resources, memory=memory, scheduler=stack.enter_context(start_local_cluster(arguments.workers))
            )

        has_workers = arguments.workers or arguments.scheduler
        run, result = run_search(search, arguments.trials, arguments.seeds, get_workers if has_workers else None)
    print(f"{describe_result(result)}\nBest config: {arguments.out / 'best.yaml'}\nRun: {run}")


if __name__ == "__main__":
    run_command(main, format_setting)
