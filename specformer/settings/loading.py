"""Typed settings from a YAML file and `key=value` overrides, for both configs and job files."""

import json
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pipeline.common.errors import InputError
from specformer.settings.yaml_text import MAX_YAML_BYTES, parse_yaml

# Inside the package once it is installed, and beside it in a checkout.
BUILTIN_CONFIG_DIRECTORY = next(
    filter(Path.is_dir, (directory / "configs" for directory in Path(__file__).parents[1:3]))
)
MAX_RUN_COUNT = 10_000
# The sections and the keys of a config whose values may be paths.
PATH_KEYS = (
    *(("data", key) for key in ("graph", "nodes", "features", "graph_labels", "split_file")),
    ("train", "init"),
)
Count = Annotated[int, Field(ge=1)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]


def optional_field(default: Any = None, **limits: Any) -> Any:
    """Return a field with this `default` and `limits`, which a run's settings contain only if it is changed.

    A run's directory name is a hash of its settings, so every new config key must be declared this way.
    """
    return Field(default, exclude_if=lambda value: value == default, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def find_config_file(name: str | Path, base_directory: Path = Path()) -> Path:
    """Return the file `name` under `base_directory`, or the built-in one of that name, such as `cora`."""
    path, builtin_path = (
        base_directory / name,
        BUILTIN_CONFIG_DIRECTORY / f"{str(name).lower().removeprefix('configs/').removesuffix('.yaml')}.yaml",
    )
    # A missing `cora.yaml` is more likely the user's own file with a wrong path than the built-in config.
    may_be_builtin = not path.suffix or str(name).startswith("configs/")
    if not path.is_file() and not (may_be_builtin and builtin_path.is_file()):
        names = sorted(
            str(file.relative_to(BUILTIN_CONFIG_DIRECTORY).with_suffix(""))
            for file in BUILTIN_CONFIG_DIRECTORY.rglob("*.yaml")
        )
        close_matches = get_close_matches(builtin_path.stem, names, 1)
        raise InputError(
            f"There is no file {path}. {f'Did you mean {close_matches[0]}?' if close_matches else 'Check the path.'} "
            f"The built-in configs are: {', '.join(names)}."
        )
    return path if path.is_file() else builtin_path


def format_overrides(values: Mapping[str, Any]) -> list[str]:
    """Return `values`, whose keys are dotted names, as `key=value` overrides."""
    return [f"{key}={json.dumps(value, default=str)}" for key, value in values.items()]


def apply_overrides(content: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply the `key=value` `overrides` to `content`, in place, and return it."""
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not an override. Write key=value, as in train.lr=0.01.")
        *sections, name = key.split(".")
        section = content
        for part in sections:
            if not isinstance(section.get(part), dict):
                section[part] = {}
            section = section[part]
        section[name] = parse_yaml(value, f"The override {override[:80]!r}")
    return content


def validate_settings[Settings: Section](
    schema: type[Settings], content: dict[str, Any], path: Path, overrides: Sequence[str] = ()
) -> Settings:
    """Return `content` as an instance of `schema`. An error names `path`, and any `overrides`."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise InputError(
            f"{path}{' with its overrides' * bool(overrides)}:{format_validation_error(error, list_keys(schema))}"
        ) from error


def list_keys(schema: type[Section]) -> list[str]:
    """Return the dotted names of all keys of `schema`."""
    keys = []
    for name, field in schema.model_fields.items():
        inner = [part for part in (field.annotation, *get_args(field.annotation)) if hasattr(part, "model_fields")]
        keys += [f"{name}.{key}" for key in list_keys(inner[0])] if inner else [name]  # type: ignore[arg-type]
    return keys


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file `path`."""
    with path.open("rb") as file:
        content = parse_yaml(file.read(MAX_YAML_BYTES + 1), str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. It should have lines of the form `key: value`.")
    return content


def format_validation_error(error: ValidationError, keys: list[str]) -> str:
    """Return one line for each problem in `error`. For an unknown key, it suggests the closest of `keys`."""
    lines = {}
    for detail in error.errors():
        key = ".".join(str(part) for part in detail["loc"] if not str(part).startswith(("constrained-", "literal[")))
        if detail["type"] == "extra_forbidden":
            close_matches = [known for known in keys if known.endswith(f".{detail['loc'][-1]}")] or get_close_matches(
                key, keys, 1
            )
            lines[key] = (
                f"unknown key. Did you mean {close_matches[0]}?"
                if close_matches
                else f"unknown key. Known: {', '.join(keys)}."
            )
        elif detail["type"] in ("missing", "value_error"):
            lines[key] = (
                detail["msg"].removeprefix("Value error, ").replace("Field required", f"must be given, as in {key}=…")
                + "."
            )
        else:
            lines[key] = f"{lines.get(key, repr(detail['input'])[:80] + ' is invalid.')} {detail['msg']}."
    return "".join(f"\n  {key}{': ' * bool(key)}{text}" for key, text in lines.items())
