import re

from conftest import ROOT


def test_the_manuals_examples_run(python):
    pages = "".join((ROOT / name).read_text() for name in ("README.md", "docs/python.md", "docs/tutorial.md"))
    examples = re.findall(r"^```python\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert len(examples) >= 3
    python("\n".join(examples))
