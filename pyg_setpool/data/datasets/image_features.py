"""Convolutional backbones from timm, and their frozen features."""

import hashlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.data.datasets.images import Images
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.cache import cached
from pyg_setpool.data.io.extras import require

_BATCH = 16


class Backbone(torch.nn.Module):
    """A timm network without its pool and head, such as `resnet18.a1_in1k` or `resnet50.a1_in1k`.

    Maps RGB from 0 to 1, `[B, 3, H, W]`, to `[B, out_channels, H / 32, W / 32]`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, *, pretrained: bool) -> None:
        super().__init__()
        timm = require("timm", "vision", f"The backbone {name}")
        name = name.removeprefix("timm/")
        if not timm.is_model(name):
            raise DataError(f"timm has no model {name!r}. Use a name such as resnet18.a1_in1k.")
        try:
            self.net = timm.create_model(name, pretrained=pretrained, num_classes=0, global_pool="")
        except Exception as error:  # the hub's client has errors of its own
            raise DataError(
                f"Cannot load {name} ({str(error).partition(chr(10))[0]}). "
                "Check the name and the connection, or train from scratch."
            ) from error
        self.out_channels: int = self.net.num_features
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.net.pretrained_cfg[key])[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return self.net.forward_features((images - self.mean) / self.std)


def frozen_features(
    images: Images,
    backbone: torch.nn.Module,
    *,
    size: int = 224,
    pooled: bool = False,
    cache: Path | None = None,
    device: str | None = None,
    notify: Callable[[str], None] = lambda line: None,
) -> np.ndarray:
    """Each image's feature map in eval mode, `[images, C, h, w]`, or its mean, `[images, C]`.

    Runs on `device`, or else on the backbone's. With a `cache` folder the result is mapped from a
    file there, whose name depends on the images' content, the backbone and the options.
    """
    backbone = deepcopy(backbone).to(device).eval()
    parameter = next(backbone.parameters())

    @torch.no_grad()
    def blocks() -> Iterator[np.ndarray]:
        place = f" They are kept in {cache}." if cache else ""
        notify(f"Computing the frozen features of {len(images)} images.{place}")
        for first in range(0, len(images), _BATCH):
            batch = images.batch(range(first, min(first + _BATCH, len(images))), size)
            maps = backbone(batch.to(parameter)).float()
            yield (maps.mean((2, 3)) if pooled else maps).cpu().numpy()

    key = repr(("features", size, pooled, weights_digest(backbone), cache and images.digest()))
    return cached(cache, key, len(images), blocks)


def weights_digest(network: torch.nn.Module) -> str:
    """A hash of a network's layers and weights."""
    sha = hashlib.sha256(repr(network).encode())
    for value in network.state_dict().values():
        sha.update(value.cpu().flatten().view(torch.uint8).numpy().data)
    return sha.hexdigest()
