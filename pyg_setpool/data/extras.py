"""Imports from the `vision` extra."""

import importlib
from typing import Any

from pyg_setpool.data.errors import DataError


def import_vision(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DataError(
            f'{purpose} needs {module.partition(".")[0]}: pip install "pyg-setpool[vision]"'
        ) from error
