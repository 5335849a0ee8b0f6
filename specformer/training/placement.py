"""The choice of device, precision and location for the eigenvectors, within the memory limit."""

from dataclasses import dataclass, replace

import torch

from pipeline.common.errors import InputError, Parameter
from pipeline.common.resources import INTERPRETER_BYTES, Resources, measure_resident_bytes, resolve_memory_budget
from pipeline.common.text import format_size
from specformer.ops import streamed
from specformer.settings.schema import Config
from specformer.spectral.row_sources import BLOCK_ENTRIES, Residence
from specformer.training.estimates import PYTORCH_BYTES, Sizes, estimate_working_bytes

_GPU_MEMORY_FRACTION = 0.85
# A smaller U is multiplied so quickly that rounding it would gain little.
_MIN_ENTRIES_FOR_BFLOAT16 = 100e6


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    residence: Residence
    # Whether the activations fit twice, which leaves room for the fragmentation of retained memory.
    has_spare_memory: bool = False
    spills_activations: bool = False
    streams_features: bool = False

    @property
    def spill_note(self) -> str:
        return f", {'features and ' * self.streams_features}activations on the disk" * self.spills_activations

    def __str__(self) -> str:
        descriptions = {
            "device": "held in its memory",
            "host": "held in host memory",
            "streamed": "streamed from the store",
        }
        dtype_name = str(self.dtype).removeprefix("torch.")
        return f"{self.device.type} in {dtype_name}, eigenvectors {descriptions[self.residence]}{self.spill_note}"


def resolve_device(name: str) -> torch.device:
    """Return PyTorch's device for `name`: "cpu", "cuda", or "auto", which is CUDA if there is a GPU."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "PyTorch finds no GPU. Install its CUDA build and check the driver, or set ",
            Parameter("device", "cpu"),
            ".",
        )
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def measure_baseline_bytes(data_bytes: float, memory: str | float | None) -> float:
    """Return the memory that this process needs before it trains, apart from its `data_bytes`.

    Without a `memory` limit it is a typical figure, since the default limit leaves room for the caller's own objects.
    """
    if memory is None:
        return INTERPRETER_BYTES + PYTORCH_BYTES
    return measure_resident_bytes() - data_bytes


def get_available_bytes(device: torch.device, memory: str | float | None) -> float:
    """Return the bytes that training may use on `device`, at most `memory`."""
    if device.type == "cpu":
        return resolve_memory_budget(memory)
    free_bytes = _GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return free_bytes if memory is None else min(free_bytes, resolve_memory_budget(memory))


def choose_placement(config: Config, sizes: Sizes, device: torch.device, memory: str | float | None) -> Placement:
    """Return the fastest placement for `config` and `sizes` on `device`. `memory` limits both host and GPU."""
    use_bfloat16 = config.train.precision == "bfloat16" or (
        config.train.precision == "auto"
        and sizes.node_count * sizes.pair_count >= _MIN_ENTRIES_FOR_BFLOAT16
        and _has_bfloat16(device)
    )
    dtype, host_limit = torch.bfloat16 if use_bfloat16 else torch.float32, resolve_memory_budget(memory)
    eigenvector_bytes = sizes.node_count * sizes.pair_count * dtype.itemsize
    available_bytes = get_available_bytes(device, memory)

    def estimate_device_bytes(sizes: Sizes, spills: bool) -> float:
        fixed_bytes = estimate_host_bytes(sizes, device) if device.type == "cpu" else sizes.data_bytes
        return fixed_bytes + estimate_working_bytes(config, sizes, device, spills)

    spills, loaded_bytes = estimate_device_bytes(sizes, False) > available_bytes, estimate_host_bytes(sizes, device)
    # A block is mapped, and copied for dropout.
    saved_bytes = 4 * (sizes.node_count * sizes.dense_feature_count - 3 * streamed.BLOCK_ENTRIES)
    streamed_sizes = replace(sizes, dense_feature_count=0, data_bytes=sizes.data_bytes - saved_bytes)
    streams = (
        spills and saved_bytes > 0 and estimate_device_bytes(streamed_sizes, True) < estimate_device_bytes(sizes, True)
    )
    sizes = streamed_sizes if streams else sizes
    working_bytes, host_bytes = estimate_device_bytes(sizes, spills), estimate_host_bytes(sizes, device)
    # The features are read into memory before they move to the disk.
    if (required_bytes := max(working_bytes, loaded_bytes * (device.type == "cpu"))) > available_bytes:
        raise InputError(
            f"Training this model needs about {format_size(required_bytes)} even with the eigenvectors and "
            f"activations on the disk, but has {format_size(available_bytes)}. Raise ",
            Parameter("memory"),
            ", or choose a smaller model or model.attention=grid.",
        )
    if working_bytes + eigenvector_bytes <= available_bytes:
        return Placement(
            device,
            dtype,
            "device",
            not spills and 2 * working_bytes + eigenvector_bytes <= available_bytes,
            spills,
            streams,
        )
    fits_host = device.type != "cpu" and host_bytes + eigenvector_bytes <= host_limit
    return Placement(device, dtype, "host" if fits_host else "streamed", False, spills, streams)


def estimate_resident_bytes(config: Config, sizes: Sizes) -> float:
    """Return the memory with which a CPU trains `config` on data of these `sizes` without streaming."""
    cpu = torch.device("cpu")
    return (
        estimate_host_bytes(sizes, cpu)
        + estimate_working_bytes(config, sizes, cpu)
        + 4 * sizes.node_count * sizes.pair_count
    )


def estimate_host_bytes(sizes: Sizes, device: torch.device) -> float:
    """Return the host memory that data of these `sizes` needs for training on `device`, apart from U."""
    # A block's buffer, the rows gathered on the way, and the chunk that they come from.
    entry_count = sizes.node_count * sizes.pair_count
    blocks = 8 * min(BLOCK_ENTRIES[device.type], entry_count) + min(Resources.max_chunk_bytes, 4 * entry_count)
    return sizes.baseline_bytes + sizes.data_bytes + blocks


def _has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
