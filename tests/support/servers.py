"""A one-node Slurm and an S3 server, both on loopback and private to a test."""

import getpass
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

from tests.support.commands import wait_until

SLURM_PROGRAMS = "munged", "slurmctld", "slurmd", "sbatch"
_SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def _run_daemon(*command, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | environment, **quiet) as process:
        try:
            yield
        finally:
            process.terminate()


def read_command_output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@contextmanager
def start_slurm(monkeypatch):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (directory / "munge.key").write_bytes(os.urandom(128))
        (directory / "munge.key").chmod(0o600)
        host, ports = socket.gethostname().split(".")[0], (find_free_port(), find_free_port())
        (directory / "slurm.conf").write_text(
            _SLURM_CONF.format(directory=directory, host=host, ports=ports, user=getpass.getuser())
        )
        monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        files = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(
            _run_daemon("munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *files)
        )
        wait_until((directory / "munge.socket").exists)
        stack.enter_context(_run_daemon("slurmctld", "-D", "-c"))
        stack.enter_context(_run_daemon("slurmd", "-D", "-N", host))
        wait_until(lambda: read_command_output("sinfo", "--noheader", "--format=%T").strip() == "idle")
        try:
            yield
        finally:
            read_command_output("scancel", "--partition=main")
            wait_until(lambda: not read_command_output("squeue", "--noheader"))


@contextmanager
def start_s3_server(monkeypatch):
    """Yield a client for a server that has the bucket `spectra`."""
    import botocore.session

    port = find_free_port()
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "DEFAULT_REGION": "us-east-1"}
    settings |= {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with _run_daemon(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port):
        wait_until(is_listening)
        client = botocore.session.get_session().create_client("s3")
        client.create_bucket(Bucket="spectra")
        yield client


def start_threaded_cluster(worker_count):
    """Return a client for `worker_count` workers in this process, which see its patches."""
    options = {"processes": False, "n_workers": worker_count, "threads_per_worker": 1, "dashboard_address": None}
    return Client(**options, set_as_default=False, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"})
