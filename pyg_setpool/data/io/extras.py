"""Imports of the packages that only an extra installs."""

import importlib
from typing import Any

from pyg_setpool.data.errors import DataError


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports a module, or raises an error that says which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DataError(
            f'{purpose} needs {module.partition(".")[0]}: pip install "pyg-setpool[{extra}]"'
        ) from error
