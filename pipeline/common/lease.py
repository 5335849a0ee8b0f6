"""A lease that admits one writer at a time, on file systems without `flock` and in object storage.

A writer acquires the lease by exclusively creating the next numbered file, and renews it by rewriting that file. Others
wait while the file changes, and acquire the lease once it stops changing. They compare no timestamps, because clocks
differ between machines.
"""

import json
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Self

import psutil

from pipeline.common.errors import StoreError
from pipeline.common.storage import StorageDirectory

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
# Longer than the minute for which NFS may cache a file's attributes.
LEASE_TIMEOUT_SECONDS = 90.0


def _get_machine_id() -> str:
    """Return the host name and the PID namespace, within which process ids are comparable."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {namespace}"


class WriterLease:
    """A context manager that waits for the lease in `directory`, and holds it. `number` is 0 when it is not held."""

    def __init__(self, directory: StorageDirectory) -> None:
        self._directory = directory
        self.number = 0
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, daemon=True)

    def __enter__(self) -> Self:
        self._directory.validate_exclusive_creation()
        last_content, changed_at, has_logged = b"", time.monotonic(), False
        while True:
            latest_number = _find_latest_number(self._directory)
            try:
                content = self._directory.read(str(latest_number)) if latest_number else b"{}"
            except FileNotFoundError:
                continue
            if content != last_content:
                last_content, changed_at = content, time.monotonic()
            if _is_released(content) or time.monotonic() - changed_at > LEASE_TIMEOUT_SECONDS:
                if self._directory.create_exclusively(str(latest_number + 1), self._encode_content(0)):
                    self.number = latest_number + 1
                    self._heartbeat_thread.start()
                    return self
            elif not has_logged:
                log.info("Another job holds the lease. Waiting until it is released or times out.")
                has_logged = True
            time.sleep(0.1 if self._directory.is_local else 1)

    def __exit__(self, *_: object) -> None:
        number = self.stop_renewing()
        with suppress(OSError):
            if number and _find_latest_number(self._directory) == number:
                self._directory.write(str(number), b"{}", durable=False)

    def stop_renewing(self) -> int:
        """Stop the heartbeat, so that the lease's directory can be removed. Return the number that was held."""
        self._released.set()
        self._heartbeat_thread.join()
        number, self.number = self.number, 0
        return number

    def validate(self) -> None:
        """Raise StoreError if the lease has timed out, as after a long suspension, and another writer holds it."""
        validate_lease(self._directory, self.number)

    def is_held(self) -> bool:
        """Return whether any process holds the lease. For one on another machine, this waits for a heartbeat."""
        try:
            initial_content = self._directory.read(name := str(_find_latest_number(self._directory)))
            for _ in range(30):
                if _is_released(initial_content):
                    return False
                if (
                    json.loads(initial_content or b"{}").get("machine") == _get_machine_id()
                    or self._directory.read(name) != initial_content
                ):
                    return True
                time.sleep(HEARTBEAT_SECONDS / 10)
        except FileNotFoundError:
            pass
        return False

    def _encode_content(self, heartbeat_count: int) -> bytes:
        return json.dumps({"machine": _get_machine_id(), "pid": os.getpid(), "beat": heartbeat_count}).encode()

    def _send_heartbeats(self) -> None:
        heartbeat_count = 0
        while not self._released.wait(HEARTBEAT_SECONDS):
            heartbeat_count += 1
            with suppress(OSError):
                if _find_latest_number(self._directory) == self.number:
                    self._directory.write(str(self.number), self._encode_content(heartbeat_count), durable=False)


def validate_lease(directory: StorageDirectory, number: int) -> None:
    """Raise StoreError unless `number` is the current lease in `directory`."""
    if _find_latest_number(directory) != number:
        raise StoreError("This job's lease timed out, and another job has acquired the store. Run the command again.")


def _find_latest_number(directory: StorageDirectory) -> int:
    return max((int(name) for name in directory.list_sizes() if name.isdigit()), default=0)


def _is_released(content: bytes) -> bool:
    """Return whether the lease file's `content` shows a release, or a process on this machine that has ended."""
    try:
        owner = json.loads(content)
        return not owner or (
            owner["machine"] == _get_machine_id() and psutil.Process(owner["pid"]).status() == psutil.STATUS_ZOMBIE
        )
    except psutil.NoSuchProcess:
        return True
    except (ValueError, KeyError, TypeError):
        return False
