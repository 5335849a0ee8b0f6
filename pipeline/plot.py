"""Plot a store: the graph's spectral density with the computed part marked, the eigenvalues and their residuals."""

__lazy_modules__ = ["pipeline.common.storage", "pipeline.reporting.figures", "pipeline.store.reader"]

import argparse
from pathlib import Path

from pipeline.cli import run_command
from pipeline.common.errors import InputError
from pipeline.common.storage import StorageDirectory
from pipeline.reporting.figures import SOFTWARE, create_store_figure, render_png, use_figure_style
from pipeline.store.reader import open_spectrum


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m pipeline.plot", description=__doc__, allow_abbrev=False)
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .png file (default: the store's name, here)")
    arguments = parser.parse_args(argv)
    spectrum = open_spectrum(arguments.store)
    output_path = arguments.out or Path(f"{Path(spectrum.store.directory.url).stem}.png")
    if output_path.suffix.lower() != ".png" or (
        output_path.exists() and SOFTWARE.encode() not in output_path.read_bytes()[:200]
    ):
        raise InputError(f"{output_path} is not a .png file, or was not written by this command. Choose another --out.")
    with use_figure_style():
        StorageDirectory(output_path.parent).write(output_path.name, render_png(create_store_figure(spectrum)))
    print(f"Figure: {output_path}")


if __name__ == "__main__":
    run_command(main)
