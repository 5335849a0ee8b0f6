"""The GPU check, on the CPU at toy size."""

import re
from pathlib import Path

import pytest

from benchmarks import gpu_check


@pytest.mark.slow
def test_every_step_runs_and_a_failed_one_does_not_stop_the_rest():
    flags = ["--device", "cpu", "--nodes", "400", "--k", "12", "--tests", "tests/missing", "--out", "report.md"]
    assert gpu_check.main(flags) == 1
    report = Path("report.md").read_text()
    assert re.findall(r"^## .*: (\w+)", report, re.MULTILINE) == ["failed"] + ["passed"] * 4, report
    assert all(text in report for text in ("torch 2.", "Worst residual", "tottime", "| literal |", "| eigsh |"))


def test_a_step_that_hangs_is_stopped_with_its_output_kept(stores):
    step = gpu_check.Step("Sleep", 2, ["-c", "import time; print('started'); time.sleep(60)"])
    is_passed, text = gpu_check.run_step(step, stores)
    assert not is_passed
    assert re.search(r"(?s)timed out.*started", text)
