"""The documentation's examples run, and its lists are complete."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import pipeline
import specformer
from jobs.job_file import JobFile
from specformer.settings.loading import list_keys
from specformer.settings.schema import Config
from tests.support.documentation import PAGES, ROOT, find_code_blocks, find_python_examples

EXAMPLES = find_python_examples(uses_pyg=False)


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
@pytest.mark.slow
def test_a_python_example_runs_and_its_assertions_hold(code):
    assert "assert " in code
    exec(code, {})


PUBLIC = [getattr(package, name) for package in (pipeline, specformer) for name in package.__all__]


@pytest.mark.parametrize("public", PUBLIC)
def test_a_public_name_has_a_docstring_example(public):
    assert ">>> " in public.__doc__


@pytest.mark.slow
def test_the_tutorial_runs_from_two_files_to_a_tuned_model_and_predictions_for_new_nodes():
    shutil.copytree(ROOT / "examples", "examples")
    script, path = (
        "".join(find_code_blocks(ROOT / "docs/tutorial.md", "sh")),
        f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    process = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert process.returncode == 0, process.stderr
    assert set(find_code_blocks(ROOT / "docs/tutorial.md", "text")[0].splitlines()) <= set(process.stderr.splitlines())
    joined = pd.read_csv("predictions.csv").merge(pd.read_csv("examples/papers.csv"), on="id").query("split == 'test'")
    assert (joined["class"] == joined.topic).mean() > 0.85
    assert Path("runs/papers/report.html").read_text().count("data:image/png") >= 2
    assert "Chosen on validation: " in process.stdout
    restored = pd.read_csv("grown.csv").merge(pd.read_csv("examples/papers.csv").iloc[8::10].dropna(), on="id")
    assert restored.split.isna().all()
    assert (restored["class"] == restored.topic).mean() > 0.8
    assert pd.read_csv("comparison.csv").paired_seeds.tolist() == [0, 1]


@pytest.mark.parametrize(("kind", "page"), [(Config, "configs.md"), (JobFile, "clusters.md")])
def test_every_setting_is_documented(kind, page):
    text = (ROOT / "docs" / page).read_text()
    assert [key for key in list_keys(kind) if f"`{key}`" not in text] == []


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in find_anchors(target)
