"""The pool that CONTRIBUTING.md writes, with its oracle, so that the whole suite runs on it."""

import re

from tests.helpers import ROOT

_SECTION = (ROOT / "CONTRIBUTING.md").read_text("utf-8").split("## Add a pool")[1].split("\n## ")[0]
exec("\n".join(re.findall(r"```python\n(.*?)```", _SECTION, re.DOTALL)))
