"""``state_dict``s without settings, as 0.2.0 and earlier, and PyG, wrote them.

Each function is called on a module that has just loaded one, and restores its old outputs.
"""

import warnings
from typing import Any

import torch


def restore_linear_quantiles(pswe: Any) -> None:
    """PSWE's default used to be ``quantiles="linear"``."""
    pswe.quantiles = "linear"
    warnings.warn(
        'This PSWE now has quantiles="linear", because its state_dict holds no settings, like '
        "those of pyg_setpool 0.2.0 and earlier. Pass 'quantiles' to choose the rule yourself",
        stacklevel=2,
    )


@torch.no_grad()
def clamp_exponents(learned_quantile: Any) -> None:
    """Exponents used to saturate at a magnitude of 1, where they now reflect."""
    exponent = learned_quantile.exponent
    if torch.nn.parameter.is_lazy(exponent) or exponent.is_meta:
        return
    if (exponent.abs() > 1).any():
        exponent.clamp_(-1, 1)
        warnings.warn(
            "Exponents beyond 1 were set to 1, which is what they meant up to pyg_setpool "
            "0.2.0, because the state_dict holds no settings. If it is newer, keep its "
            "'_extra_state' entries",
            stacklevel=2,
        )


def restore_normalization(narrow_layer_norm: Any) -> None:
    """Layer norms over one or two channels used to normalise, as PyG's do."""
    narrow_layer_norm.normalize = True
