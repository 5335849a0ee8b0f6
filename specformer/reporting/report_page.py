"""A run's report, and its HTML."""

import base64
from dataclasses import dataclass
from pathlib import Path

import jinja2
import torch
import yaml

from pipeline.reporting.figures import use_figure_style
from specformer.prediction.runs import LoadedRun
from specformer.reporting.error_section import create_error_section
from specformer.reporting.sections import (
    Section,
    create_baseline_section,
    create_spectrum_section,
    create_training_section,
)
from specformer.results.metrics import format_score
from specformer.results.summary import describe_baseline
from specformer.settings.schema import get_config_sections


@dataclass(frozen=True)
class Report:
    loaded_run: LoadedRun
    sections: list[Section]

    @property
    def images(self) -> dict[str, bytes]:
        return {name: image for section in self.sections for name, (image, _) in section.images.items()}

    def render_html(self) -> str:
        """Return the report as one page, with the images embedded."""
        result, settings = self.loaded_run.result, self.loaded_run.directory.settings
        score, seeds = format_score(result["metric"], result["test_mean"], result["test_ci95"]), len(result["runs"])
        template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
        return jinja2.Template(template, autoescape=True).render(
            title=f"Specformer on {result['graph']}",
            headline=f"Test {result['metric']}: {score}" + f" (95% interval over {seeds} seeds)" * (seeds > 1),
            about=f"{result['eigenpairs']:,} eigenpairs. The figures show seed {self.loaded_run.seed}. "
            + describe_baseline(result),
            sections=self.sections,
            settings=yaml.safe_dump(get_config_sections(settings), allow_unicode=True),
            encode=base64.b64encode,
        )


def create_report(loaded_run: LoadedRun) -> Report:
    """Return the report of `loaded_run`."""
    with use_figure_style(), torch.no_grad():
        sections = [create_spectrum_section(loaded_run)]
        if predictor := loaded_run.task.get_predictor():
            sections = [create_baseline_section(loaded_run), *sections, create_error_section(loaded_run, predictor)]
        return Report(loaded_run, [*sections, create_training_section(loaded_run)])
