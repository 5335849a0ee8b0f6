"""The GPUs of this machine."""

import os
import shutil
import subprocess


def find_visible_gpus() -> list[str]:
    """Return the ids of the visible GPUs. It asks nvidia-smi, because initialising CUDA would allocate GPU memory."""
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible_devices.split(",") if gpu not in ("", "-1", "NoDevFiles")]
    if not shutil.which("nvidia-smi"):
        return []
    process = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if process.returncode else process.stdout.split()
