"""The training, validation and test rows of a run."""

import hashlib

import numpy as np

from pipeline.common.errors import InputError, Parameter
from pipeline.node_data.datatypes import Split, encode_split
from pipeline.node_data.labels import Labels

# Generated data often comes from `default_rng(seed)`. A split drawn from that stream would repeat the data's order.
_SPLIT_STREAM = (0x53504C49, 0x54534545)
# The part of each row in turn.
_RANDOM_PATTERN, _VALIDATION_PATTERN = (0, 1, 0, 2), (0, 1, 0, 0, 0)
_REGRESSION_STRATUM_SIZE = 20
DEFAULT_RATIOS, _GOLDEN_RATIO = (2, 1, 1), (1 + 5**0.5) / 2


def create_split(
    labels: Labels,
    predefined: list[Split],
    kind: str,
    seed: int,
    is_version_1: bool = False,
    ratios: list[float] | None = None,
    ids: np.ndarray | None = None,
) -> Split:
    """Return the split of `kind` for `seed`, from `predefined` or drawn from the rows that have `labels`.

    Each part is sorted, so that reading its rows takes one pass over the store. With `is_version_1`, it is the split
    of a stored run of that format. `ratios` are the sizes of drawn parts. A stable split needs the rows' `ids`.
    """
    labelled = np.flatnonzero(labels.is_labelled)
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=() if is_version_1 else _SPLIT_STREAM))
    if kind in ("given", "first", "fixed") or (kind == "auto" and predefined and not ratios):
        if not predefined:
            raise InputError(
                Parameter("split", kind),
                " needs a predefined split, and this data has none. Set ",
                Parameter("split", "random"),
                " or ",
                Parameter("split", "balanced"),
                ".",
            )
        parts = _complete_split(predefined[0 if kind == "first" else seed % len(predefined)], labels, rng)
    elif kind == "stable" and ids is not None:
        digests = (hashlib.blake2b(f"{seed} {name}".encode(), digest_size=7).digest() for name in ids[labelled])
        fractions = np.array([int.from_bytes(digest) / 2**56 for digest in digests])
        indices = np.searchsorted(np.cumsum(ratios or DEFAULT_RATIOS) / sum(ratios or DEFAULT_RATIOS), fractions)
        parts = [labelled[indices == part] for part in range(3)]
    elif ratios:
        # Multiples of the golden ratio are evenly spread, so every stratum gets its share of each part.
        fractions = np.arange(len(labelled)) * _GOLDEN_RATIO % 1
        pattern = np.searchsorted(
            np.cumsum(ratios)[:2] / sum(ratios), (np.argsort(np.argsort(fractions)) + 0.5) / len(labelled)
        )
        parts = _draw_stratified_parts(labelled, labels, pattern, rng, 3)
    elif kind != "balanced" and is_version_1:
        parts = np.split(rng.permutation(labelled), [len(labelled) // 2, len(labelled) * 3 // 4])
    elif kind != "balanced":
        parts = _draw_stratified_parts(labelled, labels, _RANDOM_PATTERN, rng, 3)
    elif labels.task == "classes":
        classes = np.unique(labels.values[labelled])
        class_size = round(0.6 * len(labelled) / len(classes))
        train = np.concatenate(
            [rng.permutation(np.flatnonzero(labels.values == label))[:class_size] for label in classes]
        )
        parts = [train, *np.split(rng.permutation(np.setdiff1d(labelled, train)), [round(0.2 * len(labelled))])]
    else:
        raise InputError(
            Parameter("split", "balanced"), " needs one class for each row. Set ", Parameter("split", "random"), "."
        )
    split = Split(*(np.intersect1d(part, labelled) for part in parts))
    if empty_parts := [name for name, part in encode_split(split).items() if not len(part)]:
        raise InputError(
            f"The split has no labelled {empty_parts[0]} rows. Label or assign some, or set ",
            Parameter("split", "random"),
            ".",
        )
    if overlap_count := np.count_nonzero(np.bincount(np.concatenate(split)) > 1):
        raise InputError(
            f"{overlap_count:,} rows are in two parts of the split, which would inflate the score. Put each in one."
        )
    return split


def _complete_split(split: Split, labels: Labels, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the parts of `split`, with each missing one taken from the rows that have `labels`, using `rng`."""
    labelled = np.flatnonzero(labels.is_labelled)
    train, valid, test = (np.intersect1d(part, labelled) for part in split)
    if not len(split.train):
        train = np.setdiff1d(labelled, np.concatenate(split))
    elif not len(split.test):
        test = np.setdiff1d(labelled, np.concatenate(split))
    if not len(split.valid):
        train, valid = _draw_stratified_parts(train, labels, _VALIDATION_PATTERN, rng, 2)
    return [train, valid, test]


def _draw_stratified_parts(
    rows: np.ndarray, labels: Labels, pattern: tuple[int, ...] | np.ndarray, rng: np.random.Generator, part_count: int
) -> list[np.ndarray]:
    """Return `part_count` parts of `rows`, shuffled by `rng`, sorted by stratum of `labels`, assigned by `pattern`."""
    rows = rng.permutation(rows)
    values = labels.values[rows]
    if labels.task == "multilabel":
        # A row's stratum is its rarest positive label.
        is_positive = values == 1
        is_positive = is_positive[:, np.argsort(is_positive.sum(axis=0), kind="stable")]
        values = np.where(is_positive.any(axis=1), is_positive.argmax(axis=1), -1)
    elif labels.task == "regression":
        values = np.argsort(np.argsort(values[:, 0], kind="stable")) // _REGRESSION_STRATUM_SIZE
    rows, parts = rows[np.argsort(values, kind="stable")], np.resize(pattern, len(rows))
    return [rows[parts == part] for part in range(part_count)]
