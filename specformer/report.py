"""Write a run's report: one self-contained HTML page, and its figures as PNG files."""

__lazy_modules__ = [
    "pipeline.common.resources",
    "specformer.prediction.runs",
    "specformer.reporting.report_page",
]

from pathlib import Path

from pipeline.cli import run_command
from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from specformer.cli import create_run_parser, format_setting
from specformer.prediction.runs import load_run
from specformer.reporting.report_page import create_report


def main(argv: list[str] | None = None) -> None:
    arguments = create_run_parser("report", __doc__).parse_intermixed_args(argv)
    resources = Resources(arguments.memory, arguments.device)
    loaded_run = load_run(arguments.run, arguments.overrides, arguments.seed, resources, arguments.data_root)
    report, directory = create_report(loaded_run), Path(arguments.run).absolute()
    contents = {f"report/{name}.png": image for name, image in report.images.items()}
    for name, content in (contents | {"report.html": report.render_html().encode()}).items():
        if (file := loaded_run.directory.get_output_file(directory / name)).path.exists() and not file.is_unchanged():
            raise InputError(f"{file.path} exists, and was edited or not written by this command. Move it.")
        file.write_content(content)
    print(f"Report: {directory}/report.html\nFigures: {directory}/report")


if __name__ == "__main__":
    run_command(main, format_setting)
