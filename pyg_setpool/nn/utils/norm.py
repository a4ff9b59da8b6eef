"""Layer normalisation in the attention pools."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.migrations import state_dicts
from pyg_setpool.nn.utils.settings import ModuleWithSettings, Settings


class LayerNorm(torch.nn.LayerNorm):
    """Also takes float32 sums when its parameters are in half precision."""

    def forward(self, x: Tensor) -> Tensor:
        dtype = torch.promote_types(x.dtype, self.bias.dtype)
        weight, bias = self.weight.to(dtype), self.bias.to(dtype)
        return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


class NarrowLayerNorm(ModuleWithSettings):
    """The scale and shift of a layer norm over one or two channels.

    Normalising one value gives a constant, and normalising two keeps only which is larger. So this
    layer normalises only after loading weights that were trained that way, such as PyG's.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(channels))
        self.bias = torch.nn.Parameter(torch.empty(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.normalize = False
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return (F.layer_norm(x, x.shape[-1:]) if self.normalize else x) * self.weight + self.bias

    def _settings(self) -> Settings:
        return {"normalize": self.normalize}

    def _adopt_settings(self, saved: Settings) -> None:
        self.normalize = saved.get("normalize", self.normalize)

    def _after_load(self, had_settings: bool) -> None:
        if not had_settings:
            state_dicts.restore_normalization(self)


def optional_norm(channels: int, enabled: bool) -> torch.nn.Module:
    if not enabled:
        return torch.nn.Identity()
    return LayerNorm(channels) if channels > 2 else NarrowLayerNorm(channels)


def check_norm_width(channels: int, layer_norm: bool, remedy: str) -> None:
    if layer_norm and channels == 1:
        raise ValueError(
            f"Expected more than 1 channel with layer_norm=True, since normalising a single value "
            f"gives a constant. {remedy}"
        )
