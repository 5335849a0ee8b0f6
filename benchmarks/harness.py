"""What the benchmarks share: timed processes, the unit G, and Markdown tables."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    gigabytes: float
    output: str


def run_module(module: str, *arguments: object, **environment: str) -> ProcessResult:
    """Run `python -m module` with `arguments` and `environment`. Return its time, peak resident memory and output."""
    # Through a small process in between, because a child's peak starts at its parent's size.
    measure = (
        "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, sys.argv[1:]), 0); "
        "print(usage.ru_maxrss); sys.exit(status > 0)"
    )
    command = [sys.executable, "-S", "-c", measure, sys.executable, "-m", module, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        )
        seconds = time.perf_counter() - started
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{module} {arguments} failed:\n{errors.read()[-2000:]}")
    output, _, peak = process.stdout.rstrip().rpartition("\n")
    return ProcessResult(seconds, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9, output)


def measure_g(n: int, k: int) -> float:
    """Return G, the time of one float32 product (n × k)(k × k) through NumPy, extrapolated from some of its rows."""
    rows = min(n, 30_000)
    left, right = np.ones((rows, k), np.float32), np.ones((k, k), np.float32)
    out = left @ right
    started = time.perf_counter()
    np.matmul(left, right, out=out)
    return (time.perf_counter() - started) * n / rows


def time_epochs(run_epoch: Callable[[], object]) -> float:
    """Return the median seconds of `run_epoch` after a warm-up: of up to 20 calls, and of at least one."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) <= 20 and sum(seconds[1:]) < 8):
        started = time.perf_counter()
        run_epoch()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])


def print_row(cells: Iterable[object]) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print("|" + "---|" * len(names))
