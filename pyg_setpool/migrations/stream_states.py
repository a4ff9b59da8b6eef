"""Stream states of formats 1 and 2."""

from typing import Any


def upgrade(saved: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a pickled state with those added that its format lacks."""
    saved, total = dict(saved), saved["total"]
    is_sketch = "bin_count" in saved
    if saved["format_version"] < 2:  # elements had no weights
        saved["mass"] = saved["count"].to(total.dtype)
        if is_sketch:
            saved["bin_mass"] = total.new_zeros(*total.shape[:2], 0)
    if saved["format_version"] < 3 and is_sketch:  # bins were always fixed
        saved["low"] = saved["high"] = total.new_zeros(total.size(0), 0)
    return saved
