"""Compute the spectra and train the models of a job file, doing only what is missing or whose input changed."""

__lazy_modules__ = ["jobs.execution.runner", "jobs.items.status_file"]

from jobs.cli import activate_job, create_job_parser
from jobs.errors import format_job_key
from jobs.execution.runner import run_job
from jobs.items.status_file import format_table
from pipeline.cli import run_command


def main(argv: list[str] | None = None) -> int:
    arguments = create_job_parser("run", __doc__).parse_args(argv)

    job = activate_job(arguments)

    rows = run_job(job)
    failed = sum(row["state"] != "done" for row in rows)
    print(
        f"{format_table(rows)}\n{f'{failed} of {len(rows)} items failed' if failed else 'All done'}. "
        f"Results: {job.output_directory}"
    )
    return int(bool(failed))


if __name__ == "__main__":
    run_command(main, format_job_key)
