"""Write a job file's batch script, and submit it to Slurm, PBS, LSF or SGE."""

__lazy_modules__ = [
    "jobs.clusters.batch_script",
    "jobs.execution.sizing",
    "jobs.items.expansion",
    "jobs.items.status_file",
]

import logging

from jobs.cli import activate_job, create_job_parser
from jobs.clusters.batch_script import create_batch_script, submit_script
from jobs.errors import format_job_key
from jobs.execution.sizing import resolve_cluster_resources
from jobs.items.expansion import expand_items, expand_trainings
from jobs.items.status_file import JobStatusFile
from pipeline.cli import run_command
from pipeline.common.errors import InputError

log = logging.getLogger("jobs")


def main(argv: list[str] | None = None) -> int:
    parser = create_job_parser("submit", __doc__)
    parser.add_argument("--dry-run", action="store_true", help="print the script, and neither write nor submit it")
    arguments = parser.parse_intermixed_args(argv)

    job = activate_job(arguments)
    if not (cluster := job.file.cluster).uses_queue:
        raise InputError(
            f"{job.path} names no batch system. Add cluster.kind=slurm (or pbs, lsf, sge), or use jobs.run."
        )

    # If the resources are given, the login node does not need to read the data.
    spectra, trainings = ([], expand_trainings(job)) if cluster.memory and cluster.walltime else expand_items(job)
    cluster = resolve_cluster_resources(cluster, spectra, trainings)
    failed = sum(item.state == "failed" for item in (*spectra, *trainings))
    if failed == len(trainings) + max(len(spectra), len(job.file.spectra)):
        raise InputError("No item of this job can run. Correct the faults above.")
    log.info(
        "Up to %s workers, each with %s cores and %s for %s.",
        cluster.workers,
        cluster.cores,
        cluster.memory,
        cluster.walltime,
    )
    script = create_batch_script(job, cluster)
    if arguments.dry_run:
        print(script, end="")
    else:
        (status_file := JobStatusFile(job.output_directory)).validate_replaceable()
        path, response = submit_script(job, script, status_file.script_file)
        print(f"{response}\nScript: {path}\nFollow it with jobs.status.")
    return int(bool(failed))


if __name__ == "__main__":
    run_command(main, format_job_key)
