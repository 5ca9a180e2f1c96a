"""The manual's code and the examples run as written, and its generated tables are current."""

import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def extract_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run_python(directory, *arguments):
    process = subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_readme_output():
    outcome = doctest.testfile(str(ROOT / "README.md"), module_relative=False, encoding="utf-8")
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(ROOT.glob("docs/*.md")) if extract_python_blocks(page)],
    ids=lambda page: page.name,
)
def test_page_code(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(extract_python_blocks(page)), encoding="utf-8")
    run_python(tmp_path, "page.py")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.name)
def test_example(example, tmp_path):
    assert run_python(tmp_path, example)


def test_generated_tables():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_tables.py"))
    for page in generator["PAGES"]:
        text = page.read_text(encoding="utf-8")
        assert generator["GENERATED_TABLE"].search(text)
        assert text == generator["render_page"](page), "Run: python docs/generate_tables.py"
