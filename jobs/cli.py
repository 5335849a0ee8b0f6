"""The arguments that the three commands share."""

__lazy_modules__ = ["jobs.job_file"]

import argparse
import os

from jobs.job_file import Job, load_job


def create_job_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    """Return the parser of the `jobs` `command`, with this `description`."""
    parser = argparse.ArgumentParser(prog=f"python -m jobs.{command}", description=description, allow_abbrev=False)
    parser.add_argument("job", metavar="JOBFILE", help="a YAML file, or one of the project's, such as jobs/arxiv")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="job file overrides, such as cluster.workers=4"
    )
    return parser


def activate_job(arguments: argparse.Namespace) -> Job:
    """Return the job that `arguments` name, after pointing this process's environment at its stores and data."""
    job = load_job(arguments.job, arguments.overrides)
    os.environ.update(job.environment)
    return job
