"""The manual's code runs."""

import re

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", list(CODE))
def test_code_in_the_manual_runs_and_has_the_shapes_it_claims(page):
    code = re.sub(r"(?m)^( *)(\w+)( = .*)  # (\[[\d, ]+\]).*$", _CLAIM, "\n".join(CODE[page]))
    exec(code, {})


_CLAIM = r"\1\2\3; assert list(\2.shape) == \4, \2.shape"
