"""Show what a job has done, what it is doing, and what failed and why. Exits with 1 if anything failed."""

__lazy_modules__ = [
    "jobs.items.status_file",
    "pipeline.common.storage",
    "pipeline.store.staging",
    "specformer.results.seed_directory",
]

from typing import Any

from jobs.cli import activate_job, create_job_parser
from jobs.errors import format_job_key
from jobs.items.status_file import JobStatusFile, add_scores, format_table
from pipeline.cli import run_command
from pipeline.common.storage import StorageDirectory
from pipeline.store.staging import StagingArea
from specformer.results.seed_directory import get_seed_directory


def main(argv: list[str] | None = None) -> int:
    arguments = create_job_parser("status", __doc__).parse_args(argv)
    job = activate_job(arguments)
    status_file = JobStatusFile(job.output_directory)
    rows, is_running = status_file.read_status(), status_file.lease.is_held()
    if rows is None:
        print(
            "The job is reading its data."
            if is_running
            else f"The job has not started: {job.output_directory} has no record of it."
        )
        return 0
    for row in rows:
        if row["state"] in ("waiting", "running"):
            row |= {"state": row["state"] if is_running else "stopped", "reason": _describe_progress(row)}
    print(format_table([add_scores(row) for row in rows]))
    if any(row["state"] == "stopped" for row in rows):
        print("The job is not running. If it is not queued again, jobs.run or jobs.submit will resume it.")
    elif job.path.stat().st_mtime > (job.output_directory / "status.json").stat().st_mtime:
        print("The job file has changed since. jobs.run or jobs.submit will do what is new.")
    return int(any(row["state"] == "failed" for row in rows))


def _describe_progress(row: dict[str, Any]) -> str:
    if not row["location"] or row["kind"] == "search":
        return ""
    if row["kind"] == "spectrum":
        staging = StagingArea(StorageDirectory(row["location"]))
        planned, solved = set((staging.read_plan() or {}).get("names", [])), set(staging.list_result_names())
        return f"{len(solved)} of {len(planned | solved)} slices" if planned or solved else "planning"
    seeds = [get_seed_directory(row["location"], seed) for seed in range(row["seeds"])]
    unfinished = [seed for seed in seeds if not seed.read_result()]
    epochs = [f"{seed.path.name} at epoch {seed.count_epochs()}" for seed in unfinished if seed.path.exists()]
    return ", ".join([f"{len(seeds) - len(unfinished)} of {len(seeds)} seeds", *epochs])


if __name__ == "__main__":
    run_command(main, format_job_key)
