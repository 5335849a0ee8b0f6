"""The JSON files of a run."""

import json
from pathlib import Path
from typing import Any

from pipeline.common.errors import Parameter, StoreError
from pipeline.common.storage import StorageDirectory

SETTINGS_FILE, RESULT_FILE = "settings.json", "result.json"


def write_json(directory: Path, name: str, content: Any) -> None:
    """Atomically write `content` as the JSON file `name` in `directory`."""
    StorageDirectory(directory).write(name, json.dumps(content, indent=2).encode(), b"\n")


def read_json(path: Path) -> Any:
    """Return the content of the JSON file `path`, or None if there is none."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise StoreError(
            f"{path} is corrupt ({error}). Remove it, or choose another ", Parameter("output_location"), "."
        ) from error
