import re

from conftest import ROOT


def test_the_manuals_examples_run(python):
    pages = (ROOT / "README.md").read_text() + (ROOT / "docs/python.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert len(examples) >= 3
    python("\n".join(examples))
