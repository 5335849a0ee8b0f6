"""The paths of a run's data, which follow the run when a project is moved, and do not identify it."""

import os
from collections.abc import Callable
from typing import Any

from specformer.settings.loading import PATH_KEYS


def map_data_paths(settings: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Return a run's `settings` with `convert` applied to each absolute path."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert_value, value))
        return convert(value) if isinstance(value, str) and os.path.isabs(value) else value

    for section, key in PATH_KEYS:
        if key in (values := settings.get(section, {})):
            settings = settings | {section: values | {key: convert_value(values[key])}}
    return settings


def remove_locations(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with file names in place of paths. The fingerprints identify the data."""
    return {key: value for key, value in map_data_paths(settings, os.path.basename).items() if key != "location"}


def relocate_path(path: str, old_location: str | None, new_location: str) -> str:
    """Return `path` as moved together with a run from `old_location` to `new_location`, if it has been."""
    if old_location is None or not os.path.isabs(path):
        return path
    moved_path = os.path.normpath(os.path.join(new_location, os.path.relpath(path, old_location)))
    return moved_path if os.path.exists(moved_path) else path
