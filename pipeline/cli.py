"""What all commands share: flags, messages, exit codes and signal handling."""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from pipeline.common.errors import Parameter, ParameterFormatter, format_user_error
from pipeline.common.resources import keep_freed_memory

_NANOBIND_PACKAGES = ("triton",)


def parse_positive_integer(text: str) -> int:
    """Return the integer in `text`, for argparse."""
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of 1 or more")
    return int(text)


def add_resource_options(parser: argparse.ArgumentParser) -> None:
    """Add --memory and --device to `parser`."""
    add = parser.add_argument
    add("--memory", metavar="SIZE", help="the memory limit, such as 6GB (default: 60%% of the machine's)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: CUDA if there is a GPU")


def add_data_root(parser: argparse.ArgumentParser) -> None:
    """Add --data-root to `parser`."""
    parser.add_argument(
        "--data-root", metavar="DIRECTORY", help="where data sets are (default: $SPECFORMER_DATA, or ./data)"
    )


def format_flag(parameter: Parameter) -> str:
    """Return `parameter` as a command-line flag, with its value if it has one."""
    name = "out" if parameter.name == "store" else parameter.name.replace("_", "-")
    if parameter.value is False:
        return f"--no-{name}"
    return f"--{name}" if parameter.value is None or parameter.value is True else f"--{name} {parameter.value}"


def run_command(main: Callable[[], int | None], format_parameter: ParameterFormatter = format_flag) -> NoReturn:
    """Run `main`, and exit with its result. Progress goes to standard error.

    An error that the user can fix becomes one message, written with `format_parameter`, and exit code 1.
    """
    for package in ("pipeline", "specformer", "jobs"):
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).addHandler(logging.StreamHandler())
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _exit_on_signal)
    keep_freed_memory()
    # PyTorch then asks Linux for huge pages, as NumPy does. Page faults can be half of an epoch's time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # The libraries create a million objects on import. Garbage collection over them takes half a second.
    gc.set_threshold(200_000)
    try:
        sys.exit(main())
    except Exception as error:
        if (message := format_user_error(error, format_parameter)) is None:
            raise
        sys.exit(f"error: {message}")
    except KeyboardInterrupt:
        _exit_on_signal(signal.SIGINT, None)
    finally:
        # Freezing skips the collection at exit. Extensions built with nanobind would report the survivors as leaks.
        if not any(name in sys.modules for name in _NANOBIND_PACKAGES):
            gc.freeze()


def _exit_on_signal(number: int, _: object) -> NoReturn:
    print("\nStopped. Finished work is kept: run the same command again to resume.", file=sys.stderr)
    sys.exit(128 + number)
