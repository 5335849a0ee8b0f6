"""Run the commands as a user does."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from pipeline.common.errors import InputError


def start_command(module, *arguments, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for_exit(process, exit_code=0):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == exit_code, output
    # After SIGKILL, multiprocessing warns about the semaphores that the process could not release.
    assert not re.search("Traceback" if exit_code == -signal.SIGKILL else "Traceback|Warning: |nanobind", output), (
        output
    )
    return output


def run_subprocess(module, *arguments, exit_code=0, **options):
    return wait_for_exit(start_command(module, *arguments, **options), exit_code)


def wait_until(condition, process=None, timeout=200):
    """Poll `condition` until it is true. Fail after `timeout` seconds, or if `process` ends first."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        # A test that watches a process must react before that finishes its next step.
        time.sleep(0.005 if process else 0.05)


@contextmanager
def raises_user_error(pattern, format_parameter):
    """Expect an InputError whose message, as a command with `format_parameter` prints it, matches `pattern`."""
    with pytest.raises(InputError) as raised:
        yield
    assert re.search(pattern, message := raised.value.format_message(format_parameter)), message


def save_edges(path, matrix):
    np.savetxt(path, np.transpose(sp.triu(matrix).nonzero()), "%d")
    return path


def install_program(monkeypatch, name, body):
    Path(name).write_text(f"#!/bin/sh\n{body}\n")
    Path(name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
