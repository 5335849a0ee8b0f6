"""The training loop of one seed: early stopping, metrics and checkpoints."""

import logging
import math
import signal
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from pipeline.common.errors import DivergenceError
from pipeline.common.progress import ProgressBar
from specformer.results.metrics import MINIMISED_METRICS
from specformer.results.seed_directory import SeedDirectory
from specformer.settings.schema import TrainConfig
from specformer.training.optimiser import Optimiser
from specformer.training.spilling import spill_activations

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0
# Seeding is global, so a Dask worker with several threads takes its trainings in turn.
TRAINING_LOCK = threading.Lock()


class Score(NamedTuple):
    loss: float
    metric: float
    # Further entries for the seed's result.
    details: Mapping[str, Any] = {}


class Trainable(Protocol):
    """What the training loop needs from a task."""

    metric: str
    model: Any
    # Activations with this many rows are kept on the disk. With 0, none are.
    spilled_row_count: int = 0

    def train_epoch(self, optimiser: Optimiser) -> float:
        """Train one epoch with `optimiser`, and return the training loss."""

    def evaluate(self, part: str) -> Score:
        """Return the score on `part` of the split: "valid" or "test"."""

    def export_weights(self) -> dict[str, torch.Tensor]:
        """Return the model's weights, as a finished seed stores them."""
        return self.model.state_dict()

    def load_weights(self, weights: dict[str, torch.Tensor]) -> bool:
        """Load `weights`, and return True. A checkpoint's may belong to other eigenvectors, which gives False."""
        self.model.load_state_dict(weights)
        return True


@dataclass
class Progress:
    """Together with the model's and the optimiser's state, this determines the rest of a run."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    lowest_loss_epoch: int = 0

    def record_epoch(self, row: dict[str, float], model: torch.nn.Module, metric: str) -> None:
        """Append the epoch `row`, and keep the weights of `model` if it is the best by `metric`."""
        sign = -1 if metric in MINIMISED_METRICS else 1

        def get_rank(epoch: int) -> tuple[float, float]:
            return sign * self.history[epoch - 1]["valid_metric"], -self.history[epoch - 1]["valid_loss"]

        self.history.append(row)
        epoch = len(self.history)
        if epoch == 1 or get_rank(epoch) > get_rank(self.best_epoch):
            self.best_epoch = epoch
            self.best_weights = {name: tensor.detach().clone() for name, tensor in model.state_dict().items()}
        if epoch == 1 or get_rank(epoch)[1] > get_rank(self.lowest_loss_epoch)[1]:
            self.lowest_loss_epoch = epoch


def encode_progress(progress: Progress) -> dict[str, Any]:
    """Return the record of `progress` in a checkpoint."""
    return {
        "history": progress.history,
        "best_weights": progress.best_weights,
        "best_epoch": progress.best_epoch,
        "lowest_loss_epoch": progress.lowest_loss_epoch,
    }


def decode_progress(record: dict[str, Any]) -> Progress:
    """Return the progress that `record` encodes."""
    return Progress(record["history"], record["best_weights"], record["best_epoch"], record["lowest_loss_epoch"])


def seed_torch(seed: int, epoch: int) -> None:
    """Seed PyTorch from `seed` and `epoch`. Each epoch has its own stream, so resuming needs no generator state."""
    torch.manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))


def compute_learning_rate(config: TrainConfig, epoch: int) -> float:
    """Return the learning rate of `config` in `epoch`, which counts from 0."""
    if config.warmup is None:
        return config.lr
    if epoch < config.warmup:
        return config.lr * (epoch + 1) / config.warmup
    return config.lr * (1 + math.cos(math.pi * (epoch - config.warmup) / (config.epochs - config.warmup))) / 2


def fit_task(
    task: Trainable,
    config: TrainConfig,
    seed: int,
    directory: SeedDirectory,
    observe_progress: Callable[[Progress], None] | None = None,
    keeps_state: bool = False,
) -> dict[str, Any]:
    """Train `task` with `config` and `seed` until the validation loss stops falling, and return the seed's result.

    The model ends with the weights of the best validation metric, and is not tested. `directory` holds the checkpoint.
    `observe_progress` is called after each epoch. With `keeps_state`, a seed that reaches the epoch limit can continue
    under a higher one.
    """
    model, optimiser, progress = task.model, Optimiser(task.model, config), Progress()
    if (state := directory.load_checkpoint()) and not task.load_weights(state["model"]):
        log.info("Seed %d starts again, because its checkpoint belongs to another basis of the spectrum.", seed)
    elif state:
        optimiser.load_state_dict(state["optimiser"])
        progress = decode_progress(state["progress"])
        log.info("Seed %d resumes after epoch %d.", seed, len(progress.history))

    history, saved_at = progress.history, time.monotonic()
    bar = ProgressBar(
        desc=f"Seed {seed}", initial=len(history), total=config.epochs, unit="epoch", leave=False, maxinterval=60,
        mininterval=0.2 if sys.stderr.isatty() else 20, delay=0.5,
    )  # fmt: skip
    with bar, directory.open_metrics(history, config.tensorboard) as report_epoch, _defer_signals() as signals:
        while (epoch := len(history)) < config.epochs and epoch - progress.lowest_loss_epoch < config.patience:
            seed_torch(seed, epoch + 1)
            optimiser.learning_rate = compute_learning_rate(config, epoch)
            started = time.perf_counter()
            with spill_activations(directory.path, task.spilled_row_count) if task.spilled_row_count else nullcontext():
                loss = task.train_epoch(optimiser)
            valid = task.evaluate("valid")
            if not math.isfinite(loss + valid.loss):
                raise DivergenceError(
                    f"The loss of seed {seed} became {loss + valid.loss} in epoch {epoch + 1}. "
                    "Lower train.lr, and check the features for huge or missing values."
                )
            row = {"epoch": epoch + 1, "train_loss": loss, "valid_loss": valid.loss, "valid_metric": valid.metric}
            progress.record_epoch(row | {"seconds": time.perf_counter() - started}, model, task.metric)
            report_epoch(history[-1])
            if observe_progress:
                observe_progress(progress)
            bar.set_postfix(loss=f"{loss:.4g}", valid=f"{valid.metric:.4g}", refresh=False)
            bar.update()
            if signals or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                directory.save_checkpoint(_encode_state(model, optimiser, progress))
                saved_at = time.monotonic()
            if signals:
                signals.deliver()

    can_continue = len(history) - progress.lowest_loss_epoch < config.patience
    if can_continue and keeps_state:
        directory.save_checkpoint(_encode_state(model, optimiser, progress), is_final=True)
    model.load_state_dict(progress.best_weights)
    result = {
        "seed": seed,
        "epochs": len(history),
        "best_epoch": progress.best_epoch,
        "valid": history[progress.best_epoch - 1]["valid_metric"],
        "first_train_loss": history[0]["train_loss"],
        "last_train_loss": history[-1]["train_loss"],
        "seconds_per_epoch": statistics.median(row["seconds"] for row in history),
    } | ({"epoch_limit": config.epochs} if can_continue and keeps_state else {})
    if next(model.parameters()).is_cuda:
        result["peak_gpu_bytes"] = torch.cuda.max_memory_allocated()
    return result


def _encode_state(model: torch.nn.Module, optimiser: Optimiser, progress: Progress) -> dict[str, Any]:
    return {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "progress": encode_progress(progress)}


def finish_seed(task: Trainable, result: dict[str, Any], directory: SeedDirectory) -> dict[str, Any]:
    """Test `task`, and store its weights in `directory`. Return `result` with the test score."""
    test = task.evaluate("test")
    directory.finish(task.export_weights(), result := result | {"test": test.metric, **test.details})
    return result


class _DeferredSignals:
    """Defers SIGTERM and SIGINT until the epoch is finished and saved. A second signal is delivered at once."""

    def __init__(self) -> None:
        self._pending: int | None = None
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._previous_handlers = {
            number: signal.signal(number, self._defer_signal)
            for number in (signal.SIGTERM, signal.SIGINT)
            if is_main_thread
        }

    def __bool__(self) -> bool:
        return self._pending is not None

    def deliver(self) -> None:
        """Restore the previous handlers, and raise the pending signal if there is one."""
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
        pending, self._pending = self._pending, None
        if pending is not None:
            signal.raise_signal(pending)

    def _defer_signal(self, number: int, _: object) -> None:
        is_repeated, self._pending = bool(self), number
        if is_repeated:
            self.deliver()


@contextmanager
def _defer_signals() -> Iterator[_DeferredSignals]:
    signals = _DeferredSignals()
    try:
        yield signals
    finally:
        signals.deliver()
