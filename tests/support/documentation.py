"""The pages of the manual, and the code examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def find_python_examples(uses_pyg):
    examples = [code for page in PAGES for code in find_code_blocks(page, "python")]
    return [code for code in examples if ("torch_geometric" in code) == uses_pyg]
