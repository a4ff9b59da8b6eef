"""Stream states of formats 1 to 3."""

from typing import Any

import torch


def upgrade(saved: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a pickled state with those added that its format lacks."""
    saved, total = dict(saved), saved["total"]
    is_sketch = "bin_count" in saved
    if saved["format_version"] < 2:  # elements had no weights
        saved["mass"] = saved["count"].to(total.dtype)
        if is_sketch:
            saved["bin_mass"] = total.new_zeros(*total.shape[:2], 0)
    if saved["format_version"] < 3 and is_sketch:  # bins were always fixed
        saved["bin_values"] = total.new_zeros(*total.shape[:2], 0)
    if saved["format_version"] == 3 and is_sketch:  # those of range_bins.py, unless they were fixed
        extent = torch.stack([saved["low"], saved["high"]], 2)
        saved["bin_values"] = extent if extent.size(1) else total.new_zeros(*total.shape[:2], 0)
    if saved["format_version"] < 4 and is_sketch:
        saved["levels"] = total.new_zeros(*total.shape[:2], 0, dtype=torch.int32)
    return saved
