"""The job file: what to compute and to train, and where."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from pipeline.common.defaults import DEFAULT_OPERATOR, DEFAULT_TOL, LaplacianName
from pipeline.common.errors import InputError
from pipeline.common.locations import get_data_root, get_stores_root, is_url
from pipeline.common.resources import parse_size
from specformer.settings.graph_file import GraphFileSection
from specformer.settings.loading import (
    MAX_RUN_COUNT,
    Count,
    Section,
    Text,
    apply_overrides,
    find_config_file,
    read_yaml,
    validate_settings,
)


def _validate_size(text: str) -> str:
    try:
        parse_size(text)
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from error
    return text


# These values go into a batch script's header, which has no reliable quoting.
HeaderToken = Annotated[str, Field(pattern=r"^\w[\w.,:@+-]*$", coerce_numbers_to_str=True)]
HeaderLine = Annotated[str, Field(pattern=r"^[^\r\n]*$")]


class Tls(Section):
    ca_file: str
    cert: str
    key: str


class Cluster(Section):
    kind: Literal["local", "scheduler", "slurm", "pbs", "lsf", "sge"] = "local"
    workers: Annotated[int, Field(ge=1, le=1000)] | None = None
    cores: Count | None = None
    memory: Annotated[str, AfterValidator(_validate_size)] | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    address: str | None = None
    tls: Tls | None = None
    queue: HeaderToken | None = None
    driver_queue: HeaderToken | None = None
    account: HeaderToken | None = None
    walltime: Annotated[str, Field(pattern=r"^(\d+-)?\d+:[0-5]\d:[0-5]\d$")] | None = None
    interface: HeaderToken | None = None
    directives: list[HeaderLine] = Field(default_factory=list)
    worker_directives: list[HeaderLine] = Field(default_factory=list)
    setup: list[str] = Field(default_factory=list)

    @field_validator("walltime", mode="before")
    @classmethod
    def _reject_unquoted_walltime(cls, value: Any) -> Any:
        # YAML reads 12:00:00 as a number in base 60.
        if isinstance(value, int):
            raise ValueError('write it in quotes, with hours, minutes and seconds, as in "12:00:00"')
        return value

    @model_validator(mode="after")
    def _validate_address(self) -> Self:
        if (self.kind == "scheduler") != (self.address is not None):
            raise ValueError("`kind: scheduler` and an `address` go together")
        return self

    @property
    def uses_queue(self) -> bool:
        return self.kind not in ("local", "scheduler")


class SpectrumEntry(GraphFileSection):
    k: Annotated[int, Field(ge=0)] | Literal["all"] = 0
    k_top: Annotated[int, Field(ge=0)] = 0
    tol: Annotated[float, Field(gt=0)] = DEFAULT_TOL
    seed: Annotated[int, Field(ge=0)] = 0
    operator: LaplacianName = DEFAULT_OPERATOR
    out: str | None = None
    smiles: Text | None = None


class TrainingEntry(Section):
    config: str
    seeds: Count | None = None
    overrides: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)

    def count_runs(self) -> int:
        """Return the number of seeds over the whole grid. A config's own `train.seeds` counts as 1."""
        seeds = self.grid.get("train.seeds", [self.overrides.get("train.seeds")])
        seed_count = sum(self.seeds or (max(count, 1) if isinstance(count, int) else 1) for count in seeds)
        return seed_count * math.prod(len(values) for key, values in self.grid.items() if key != "train.seeds")


class SearchEntry(Section):
    config: str
    trials: Annotated[int, Field(ge=1, le=MAX_RUN_COUNT)] = 30
    seeds: Annotated[int, Field(ge=1, le=MAX_RUN_COUNT)] = 3
    overrides: dict[str, Any] = Field(default_factory=dict)


class JobFile(Section):
    out: str | None = None
    stores: str | None = None
    data_root: str | None = None
    cluster: Cluster = Cluster()
    spectra: list[SpectrumEntry] = Field(default_factory=list)
    trainings: list[TrainingEntry] = Field(default_factory=list)
    searches: list[SearchEntry] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_run_count(self) -> Self:
        if not (self.spectra or self.trainings or self.searches):
            raise ValueError("List some `spectra`, `trainings` or `searches`")
        runs = sum(entry.count_runs() for entry in self.trainings)
        if runs > MAX_RUN_COUNT:
            raise ValueError(
                f"The grids and seeds make {runs:,} runs, and the limit is {MAX_RUN_COUNT:,}. Split the job"
            )
        return self


@dataclass(frozen=True)
class Job:
    """A loaded job file. Its paths are relative to its directory, and omitted ones take the commands' defaults."""

    path: Path
    overrides: list[str]
    file: JobFile

    def resolve_location(self, location: str) -> str:
        """Return `location` as an absolute path, or unchanged if it is a URL."""
        return location if is_url(location) else os.path.normpath(self.path.parent / Path(location).expanduser())

    @property
    def output_directory(self) -> Path:
        if is_url(self.file.out or ""):
            raise InputError(f"{self.path}: `out` must be a directory on a disk. Only `stores` may be in S3.")
        return (
            Path(self.resolve_location(self.file.out))
            if self.file.out
            else Path("runs", f"job-{self.path.stem}").absolute()
        )

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point workers at the job's stores and data. The paths are absolute."""
        stores = self.resolve_location(self.file.stores) if self.file.stores else get_stores_root()
        data = self.resolve_location(self.file.data_root) if self.file.data_root else get_data_root()
        return {
            "SPECFORMER_STORES": stores if is_url(stores) else os.path.abspath(stores),
            "SPECFORMER_DATA": os.path.abspath(data),
        }


def load_job(name: str | Path, overrides: list[str]) -> Job:
    """Return the job in the file, or the built-in job, called `name`, with the `key=value` `overrides` applied."""
    path = find_config_file(name).absolute()
    return Job(
        path, overrides, validate_settings(JobFile, apply_overrides(read_yaml(path), overrides), path, overrides)
    )
