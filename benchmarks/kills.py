"""Kill a job's driver or one of its workers at random times. No finished slice may be lost, and no store be wrong."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml

from pipeline.common.errors import StoreError
from pipeline.compute.audit import audit_store
from pipeline.store.reader import Store

# These slices are too short for checkpoints, so the workers are made to save all the time.
_FREQUENT_CHECKPOINTS = {
    "DASK_DISTRIBUTED__WORKER__PRELOAD": repr(
        [
            "from pipeline.store import checkpoint\ncheckpoint.MIN_INTERVAL_SECONDS, checkpoint.MAX_TIME_FRACTION = "
            "0.02, 1\n"
        ]
    )
}


class KillReport(NamedTuple):
    kills: int
    stores: int
    from_checkpoints: int
    phases: Counter[str]


def _read_slice_records(store: Path) -> dict[str, bytes]:
    records = {}
    for path in (store / ".staging/pieces").glob("*.json"):
        with suppress(FileNotFoundError):
            records[path.name] = path.read_bytes()
    return records


def _get_phase(store: Path) -> str:
    marker_files = {"zarr.json": "tidying", ".staging/finalise.json": "finalising", ".staging/problem": "solving"}
    return next((phase for name, phase in marker_files.items() if (store / name).exists()), "planning")


def _is_finished(store: Path) -> bool:
    """Return whether `store` is finished. It must either be rejected as unfinished, or meet every guarantee."""
    try:
        opened = Store(store)
    except StoreError as error:
        if "unfinished" in str(error) or "no spectrum store" in str(error):
            return False
        raise
    list(audit_store(opened))
    return True


def run_with_kills(graph: Path | str, k: int, kills: int, seed: int, directory: Path) -> KillReport:
    """Compute `k` pairs of `graph` in `directory` through `kills` kills, drawn from `seed`, and return the counts."""
    rng, store, job, phases = random.Random(seed), directory / "store", directory / "kills.yaml", Counter[str]()
    spectrum = {"graph": str(graph), "k": k, "k_top": k // 4, "out": "store"}
    job.write_text(yaml.safe_dump({"out": "out", "stores": "none", "spectra": [spectrum]}))
    stores, from_checkpoints, run_seconds = 0, 0, 0.0
    while phases.total() < kills or store.exists():
        before, command = (
            _read_slice_records(store),
            [sys.executable, "-m", "jobs.run", job, f"cluster.workers={rng.choice([1, 2])}"],
        )
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | _FREQUENT_CHECKPOINTS
        )
        lease_directory, lease_count = store / ".staging/claim", len(list(store.glob(".staging/claim/[0-9]*")))
        # A kill during start-up would test nothing.
        while process.poll() is None and len(list(lease_directory.glob("[0-9]*"))) == lease_count:
            time.sleep(0.002)
        started, expected = time.monotonic(), 0
        if run_seconds and phases.total() < kills:
            # Every third kill is aimed at the finalising, which is too short to be hit by chance.
            targets_finalising = rng.random() < 1 / 3
            while targets_finalising and process.poll() is None and _get_phase(store) not in ("finalising", "tidying"):
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.2 if targets_finalising else 0.7 * run_seconds))
            if process.poll() is None and (store / ".staging").exists():
                workers = [
                    child
                    for child in psutil.Process(process.pid).children()
                    if "spawn_main" in " ".join(child.cmdline())
                ]
                target = rng.choice(workers) if workers and not targets_finalising and rng.random() < 1 / 3 else process
                phases[f"{'driver' if target is process else 'worker'} while {_get_phase(store)}"] += 1
                target.kill()
                expected = -9 if target is process else 0
        output = process.communicate()[0]
        assert process.returncode == expected, output
        if before and "Plan:" in output:
            assert f"Resuming: {len(before)} finished" in output, output
        from_checkpoints += "from a checkpoint" in output
        run_seconds = run_seconds or time.monotonic() - started
        if not _is_finished(store):
            assert expected, output
            assert before.items() <= _read_slice_records(store).items()
        elif not expected:
            assert not (store / ".staging").exists()
            shutil.rmtree(store)
            stores += 1
    return KillReport(phases.total(), stores, from_checkpoints, phases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", default="PubMed")
    parser.add_argument("--k", type=int, default=800)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        report = run_with_kills(options.graph, options.k, options.kills, options.seed, Path(directory))
    print(f"{report.kills} kills, and {report.stores} stores that verify: {dict(report.phases)}")
    print(f"{report.from_checkpoints} runs went on from a checkpoint within a slice.")


if __name__ == "__main__":
    main()
