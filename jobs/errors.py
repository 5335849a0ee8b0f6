"""Errors that end a whole job, and the names that error messages give to a job's parameters."""

from pipeline.common.errors import Parameter, SpectraError
from pipeline.readers.options import OPTION_NAMES
from specformer.cli import format_override, format_setting


class ClusterError(SpectraError):
    """The cluster has failed, so no item can continue."""


def format_job_key(parameter: Parameter) -> str:
    """Return `parameter` as the job file's key that sets it for the cluster or for a training."""
    if parameter.name in ("memory", "device", "workers"):
        return format_override(f"cluster.{parameter.name}", parameter.value)
    return {"data_root": "`data_root`", "output_location": "`out`"}.get(parameter.name) or format_setting(parameter)


def format_spectrum_key(parameter: Parameter) -> str:
    """Return `parameter` as the job file's key that sets it for an entry of `spectra`."""
    if parameter.name in ("k", "k_top", "tol", "seed", "operator", "store", "smiles", *OPTION_NAMES):
        return format_override(f"spectra.{'out' if parameter.name == 'store' else parameter.name}", parameter.value)
    return format_job_key(parameter)
