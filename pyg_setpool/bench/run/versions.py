"""The versions of Python and of the packages that a result depends on."""

import functools
import platform
from importlib.metadata import PackageNotFoundError, version

import pyg_setpool


@functools.cache
def versions(*packages: str) -> dict[str, str]:
    # A checkout that was never installed has no metadata.
    found = {"python": platform.python_version(), "pyg-setpool": pyg_setpool.__version__}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "not installed"
    return found
