"""The help needs no torch, so it repeats some lists of names. They must be the package's."""

import re
import subprocess
import sys
from importlib.metadata import version

import typer
from typer.testing import CliRunner

from pyg_setpool import __version__
from pyg_setpool.bench.kinds import KINDS
from pyg_setpool.bench.models.tasks import TASKS
from pyg_setpool.data.datasets.graph_schema import FEATURES
from pyg_setpool.ops.backend import BACKENDS
from pyg_setpool_cli.commands import app
from tests.bench.helpers import ENTRY_POINT

FLAGS = {flag.name: flag for flag in typer.main.get_command(app).commands["bench"].params}


def without_torch(*arguments):
    code = f"import sys; sys.modules['torch'] = None; {ENTRY_POINT[1]}"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_help_needs_no_torch():
    assert "pyg-setpool bench --dataset PROTEINS" in without_torch("bench", "--help")


def test_the_version():
    assert without_torch("--version") == f"pyg-setpool {version('pyg-setpool')}\n"
    assert CliRunner().invoke(app, "--version").stdout.split()[1] == __version__


def test_the_names_are_the_packages():
    listed = {"kind": KINDS, "features": FEATURES, "backend": BACKENDS}
    for flag, names in (listed | {"task": [*TASKS, "clustering"]}).items():
        assert re.split(r"\.| or ", FLAGS[flag].help)[0] == ", ".join(names)
