"""The schema of a training config."""

__lazy_modules__ = ["pipeline.graphs.collection"]

import os
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from pipeline.common.defaults import DEFAULT_TOL
from pipeline.graphs.collection import is_tu_directory
from specformer.settings.graph_file import GraphFileSection
from specformer.settings.loading import (
    MAX_RUN_COUNT,
    PATH_KEYS,
    Count,
    Section,
    Text,
    apply_overrides,
    find_config_file,
    format_validation_error,
    list_keys,
    optional_field,
    read_yaml,
    validate_settings,
)

_MAX_CANDIDATE_COUNT = 1000
Probability = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[list[Text], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class DataConfig(GraphFileSection):
    # "given" uses the data set's splits in turn and "first" only its first. "balanced" is the paper's 60/20/20 with
    # as many training nodes of each class, and "random" is 50/25/25. "auto" is "given" if there are any, or "random".
    split: Literal["given", "first", "fixed", "balanced", "random", "stable", "auto"] = "given"
    ratios: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=3, max_length=3)] | None = optional_field()
    split_seed: int | None = optional_field(ge=0)
    # Either takes the place of the data's own splits.
    split_file: str | None = optional_field()
    split_time: Text | None = optional_field()
    normalise_features: bool = False
    filter: Literal["low-pass", "high-pass", "band-pass", "band-rejection", "comb", "narrow-band"] | None = (
        optional_field()
    )
    nodes: str | None = optional_field()
    id: Text | None = optional_field()
    label: Names | None = optional_field()
    task: Literal["classes", "multilabel", "regression"] | None = optional_field()
    unlabelled: Names | None = optional_field()
    features: Names | None = optional_field()
    categorical: Names | None = optional_field()
    spelling: Literal["exact", "merge"] | None = optional_field()
    smiles: Text | None = optional_field()
    graph_labels: str | None = optional_field()
    edge_label: Text | None = optional_field()

    @model_validator(mode="after")
    def _validate_split(self) -> Self:
        if self.split_file and (self.split_time or self.ratios):
            raise ValueError("data.split_file assigns the rows itself. Remove data.split_time and data.ratios")
        if (self.split_file or self.split_time) and self.split in ("balanced", "random", "stable"):
            key = "split_file" if self.split_file else "split_time"
            raise ValueError(f"With data.split={self.split}, data.{key} has no effect. Set data.split=given")
        if self.ratios and not self.split_time and self.split not in ("random", "stable", "auto"):
            raise ValueError(f"With data.split={self.split}, data.ratios has no effect. Set data.split=random")
        return self


class SpectrumConfig(Section):
    k: Annotated[int, Field(ge=0)] | Literal["all", "auto"]
    k_top: Annotated[int, Field(ge=0)] = 0
    tol: Annotated[float, Field(gt=0)] = DEFAULT_TOL
    store: str | None = None

    @property
    def is_empty(self) -> bool:
        return self.k == self.k_top == 0


class ModelConfig(Section):
    """The `model` section of a config.

    >>> ModelConfig(width=64, heads=4).layers
    2
    """

    propagate: Literal["logits", "hidden", "residual"] = "logits"
    layers: Annotated[int, Field(ge=1, le=64)] = 2
    heads: Count = 2
    width: Annotated[int, Field(ge=2, le=8192)] = 32
    norm: Literal["layer", "batch", "none"] = "layer"
    p_tran: Probability = 0.0
    p_feat: Probability = 0.0
    p_prop: Probability = 0.0
    attention: Literal["grid", "exact"] = "grid"
    decoder: Literal["linear", "attention"] = "linear"
    activation: Literal["none", "relu", "tanh", "sigmoid"] = "none"
    polynomial: int = optional_field(0, ge=0, le=16)
    # These keys describe the residual model.
    convolution: Literal["gcn", "sage", "none"] = optional_field("gcn")
    root: bool = optional_field(True)
    skip: bool = optional_field(True)
    input_layer: bool = optional_field(False)
    spectral_layers: int = optional_field(1, ge=0, le=64)
    encoder_width: int = optional_field(32, ge=2, le=8192)
    degree_inputs: bool = optional_field(False)
    neighbour_inputs: bool = optional_field(False)
    eigenvector_inputs: bool = optional_field(False)
    label_inputs: float = optional_field(0.0, ge=0, lt=1)
    label_propagation: float = optional_field(0.0, ge=0, lt=1)
    smoothing: float = optional_field(0.0, ge=0, lt=1)
    label_shift: bool = optional_field(False)
    # With a variant, the model predicts for whole graphs.
    variant: Literal["small", "medium", "large"] | None = optional_field()
    mixer: Literal["softmax", "plain"] = optional_field("softmax")
    p_attn: float = optional_field(0.0, ge=0, lt=1)

    @model_validator(mode="after")
    def _validate_width(self) -> Self:
        key = "encoder_width" if self.propagate == "residual" else "width"
        if (width := getattr(self, key)) % 2 or width % self.heads:
            raise ValueError(f"{key} ({width}) must be even, and a multiple of heads ({self.heads})")
        return self


class TrainConfig(Section):
    lr: Annotated[float, Field(gt=0)] = 1e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    epochs: Count = 2000
    patience: Count = 200
    seeds: Annotated[int, Field(ge=1, le=MAX_RUN_COUNT)] = 1
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    tensorboard: bool = False
    metric: Literal["accuracy", "roc_auc", "ap", "macro_f1", "balanced_accuracy", "mae", "rmse", "r2"] | None = (
        optional_field()
    )
    class_weights: Literal["none", "balanced"] = optional_field("none")
    optimiser: Literal["adam", "adamw"] = optional_field("adam")
    beta2: float = optional_field(0.999, gt=0, lt=1)
    # With a warm-up of any length, the learning rate then decays along a cosine.
    warmup: int | None = optional_field(ge=0)
    batch: int = optional_field(64, ge=2)
    # A run whose weights start the training.
    init: str | None = optional_field()


class SearchConfig(Section):
    """Each of `candidates` is a name with overrides of the `model` and `train` sections."""

    candidates: dict[Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,39}$")], dict[str, Any]] = Field(
        min_length=1, max_length=_MAX_CANDIDATE_COUNT
    )
    budget: Annotated[float, Field(gt=0)] = 150


class Config(Section):
    data: DataConfig
    spectrum: SpectrumConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig | None = optional_field()

    @model_validator(mode="after")
    def _validate_task_keys(self) -> Self:
        node_kind = _get_node_model_kind(self.model.propagate)
        kind = "data.filter" if self.data.filter else "model.variant" if self.model.variant else node_kind
        if self.search and kind != node_kind:
            raise ValueError(f"With {kind}, there is no search. Set search=null")
        required, unused = _CONSTRAINTS_BY_TASK[kind]
        for key, value in required.items():
            if attrgetter(key)(self) != value:
                raise ValueError(f"With {kind}, {key} must be {value}")
        for key in unused.split():
            section, name = key.split(".")
            if not self.search and attrgetter(key)(self) != type(getattr(self, section)).model_fields[name].default:
                raise ValueError(f"With {kind}, {key} has no effect. Remove the key")
        if self.model.mixer == "plain" and self.model.p_attn:
            raise ValueError("With model.mixer=plain, model.p_attn must be 0")
        if self.model.label_propagation and not self.model.label_inputs and not self.search:
            raise ValueError("model.label_propagation needs labels. Set model.label_inputs, or remove the key")
        for name in self.search.candidates if self.search else ():
            self.create_candidate(name)
        return self

    @property
    def uses_spectrum(self) -> bool:
        model = self.model
        has_spectral_part = model.propagate != "residual" or model.spectral_layers > 0 or model.eigenvector_inputs
        return has_spectral_part and not self.spectrum.is_empty

    def create_candidate(self, name: str) -> "Config":
        """Return the config of the search's candidate `name`."""
        assert self.search is not None
        overrides = self.search.candidates[name]
        for key in overrides:
            if not key.startswith(("model.", "train.")) or key in _SHARED_KEYS:
                raise ValueError(f"The candidate {name} sets {key}, which all candidates share. Remove the key")
        try:
            return self.create_variant(overrides)
        except ValidationError as error:
            raise ValueError(f"The candidate {name}:{format_validation_error(error, list_keys(Config))[:-1]}") from None

    def create_variant(self, overrides: dict[str, Any]) -> "Config":
        """Return this config with the dotted keys of `overrides`, and without a search.

        It omits the keys that its model would ignore.
        """
        content = self.model_dump(exclude={"search"})
        for key, value in overrides.items():
            section, _, name = key.partition(".")
            content[section][name] = value
        kind = _get_node_model_kind(content["model"]["propagate"])
        for key in set(_CONSTRAINTS_BY_TASK[kind][1].split()) - set(_GRAPH_LEVEL_KEYS.split()):
            content["model"].pop(key.removeprefix("model."), None)
        if not content["model"].get("label_inputs"):
            content["model"].pop("label_propagation", None)
        return Config.model_validate(content)


def _get_node_model_kind(propagate: str) -> str:
    return "model.propagate=residual" if propagate == "residual" else "the paper's node-level model"


_GRAPH_LEVEL_KEYS = (
    "model.variant model.mixer model.p_attn train.batch data.smiles data.graph_id data.graph_labels data.edge_label"
)
_RESIDUAL_KEYS = (
    "model.convolution model.root model.skip model.input_layer model.spectral_layers model.encoder_width "
    "model.degree_inputs model.neighbour_inputs model.eigenvector_inputs model.label_inputs model.label_propagation"
)
_SHARED_KEYS = ("train.seeds", "train.metric", "train.precision", "train.tensorboard", "train.init")
# The values that each kind of task requires, and the keys that it would ignore.
_CONSTRAINTS_BY_TASK: dict[str, tuple[dict[str, Any], str]] = {
    "the paper's node-level model": ({}, f"{_GRAPH_LEVEL_KEYS} {_RESIDUAL_KEYS}"),
    "model.propagate=residual": ({}, f"{_GRAPH_LEVEL_KEYS} model.polynomial"),
    "data.filter": (
        {"spectrum.k": "all", "model.propagate": "logits", "model.decoder": "linear", "train.precision": "float32"},
        f"{_GRAPH_LEVEL_KEYS} {_RESIDUAL_KEYS} model.smoothing model.label_shift model.p_tran model.p_feat "
        "model.p_prop model.polynomial train.metric train.class_weights train.init data.split_file data.split_time",
    ),
    "model.variant": (
        {"spectrum.k": "all"},
        "data.split_file data.split_time data.normalise_features spectrum.k_top spectrum.tol "
        "model.propagate model.norm model.p_prop model.polynomial train.precision model.smoothing "
        f"model.label_shift {_RESIDUAL_KEYS}",
    ),
}


def get_config_sections(settings: dict[str, Any]) -> dict[str, Any]:
    """Return copies of those sections of a run's `settings` that form its config."""
    return {section: dict(settings[section]) for section in Config.model_fields if section in settings}


def load_config(path: str | Path, overrides: Sequence[str] = (), base_directory: Path = Path()) -> Config:
    """Return the config at `path`, or the built-in one of that name, with `overrides` applied.

    Data paths in the file are relative to its directory. `path` and paths in overrides are relative to
    `base_directory`.
    """
    path = find_config_file(path, base_directory)
    return create_config(_resolve_data_paths(read_yaml(path), path.parent), path, overrides, base_directory)


def create_config(
    content: dict[str, Any], origin: Path, overrides: Sequence[str], base_directory: Path = Path()
) -> Config:
    """Return the config of `content` and `overrides`, whose paths are relative to `base_directory`.

    An override also applies to every candidate of a search. Errors name `origin`.
    """
    overridden_keys = {override.partition("=")[0] for override in overrides}
    with suppress(KeyError, TypeError, AttributeError):  # validation reports a malformed section
        content["search"]["candidates"] = {
            name: {key: value for key, value in candidate.items() if key not in overridden_keys}
            for name, candidate in content["search"]["candidates"].items()
        }
    return validate_settings(
        Config, _resolve_data_paths(apply_overrides(content, overrides), base_directory), origin, overrides
    )


def _is_data_path(path: Path) -> bool:
    return os.path.isfile(path) or (os.path.isdir(path) and (any(path.rglob("*.parquet")) or is_tu_directory(path)))


def _resolve_data_paths(content: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return `content` with its data paths, relative to `directory`, made absolute, so that a run finds them later."""

    def resolve_path(key: str, name: Any) -> Any:
        if isinstance(name, list):
            return [resolve_path(key, item) for item in name]
        # Otherwise it is the name of a data set, or of a column.
        if isinstance(name, str) and (
            key not in ("graph", "features") or _is_data_path(directory / os.path.expanduser(name))
        ):
            return os.path.abspath(directory / os.path.expanduser(name))
        return name

    for section, key in PATH_KEYS:
        if isinstance(values := content.get(section), dict) and key in values:
            values[key] = resolve_path(key, values[key])
    return content
