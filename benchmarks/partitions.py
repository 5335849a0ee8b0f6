"""Compute a spectrum on three workers that share only an S3 store, while one is killed and another is disconnected.

Run it as `unshare --map-root-user --net python -m benchmarks.partitions`. Each worker gets a further network namespace.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import psutil
import s3fs
from distributed import Client

from benchmarks.harness import run_module

_HOST, _STORE = "10.0.0.1", "s3://spectra/store"
_SCHEDULER = f"tcp://{_HOST}:8786"


def run_shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


def start_process(stack: ExitStack, *command: object, **options: object) -> subprocess.Popen:
    """Start `command` with `options`, and kill it when `stack` closes."""
    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL, start_new_session=True, **options)
    stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
    return process


def start_worker(stack: ExitStack, number: int) -> subprocess.Popen:
    """Start the worker `number` behind the link `link{number}`, until `stack` closes."""
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    command = sys.executable, "-m", "distributed.cli.dask_worker", _SCHEDULER, "--nthreads=1", "--memory-limit=0"
    environment = os.environ | {"TMPDIR": directory, "NUMBA_NUM_THREADS": "1"}
    worker = start_process(stack, "unshare", "--net", *command, "--no-dashboard", env=environment)
    while os.readlink(f"/proc/{worker.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        time.sleep(0.01)
    run_shell(f"ip link add link{number} master bridge up type veth peer name eth0 netns {worker.pid}")
    inside = f"ip link set lo up && ip address add 10.0.0.{10 + number}/24 dev eth0 && ip link set eth0 up"
    run_shell(f"nsenter --target {worker.pid} --net sh -c '{inside}'")
    return worker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", default="PubMed")
    parser.add_argument("--k", default="3000")
    parser.add_argument("--outage", type=float, default=60, help="seconds (default: %(default)s)")
    options = parser.parse_args()
    if set(psutil.net_if_stats()) - {"lo", "sit0", "tunl0"}:
        parser.error("it changes the network's settings, so start it with: unshare --map-root-user --net")
    run_shell(f"ip link set lo up && ip link add bridge up type bridge && ip address add {_HOST}/24 dev bridge")
    settings = {"ENDPOINT_URL": f"http://{_HOST}:5000", "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    settings |= {"DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    os.environ.update({f"AWS_{name}": value for name, value in settings.items()}, NO_PROXY=_HOST, no_proxy=_HOST)
    with ExitStack() as stack:
        start_process(stack, sys.executable, "-m", "moto.server", "-H", _HOST, stdout=subprocess.DEVNULL)
        start_process(stack, sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", _HOST, "--no-dashboard")
        workers, client = [start_worker(stack, number) for number in range(3)], stack.enter_context(Client(_SCHEDULER))
        client.wait_for_workers(3, timeout=60)
        s3fs.S3FileSystem().mkdir("spectra")
        flags = "--graph", options.graph, "--k", options.k, "--out", _STORE, "--scheduler", _SCHEDULER
        driver = stack.enter_context(
            subprocess.Popen([sys.executable, "-m", "pipeline.spectra", *flags, "--device=cpu"])
        )
        while sum(map(bool, client.processing().values())) < 3 and driver.poll() is None:
            time.sleep(0.2)
        time.sleep(5)
        print(
            f"Killing a worker and disconnecting another, during {sum(map(len, client.processing().values()))} tasks."
        )
        os.killpg(workers[0].pid, signal.SIGKILL)
        run_shell("ip link set link1 down")
        time.sleep(options.outage)
        # A worker that has lost its scheduler exits, and its link is then removed.
        if workers[1].poll() is None:
            run_shell("ip link set link1 up")
        if driver.wait():
            sys.exit("The spectrum failed.")
        print(run_module("pipeline.verify", _STORE).output)


if __name__ == "__main__":
    main()
