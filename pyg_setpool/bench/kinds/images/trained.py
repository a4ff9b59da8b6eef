"""The model that `load` returns for images."""

import copy

import torch
from torch import Tensor, nn

from pyg_setpool.bench.kinds.images.backbones import choose_backbone, pretrained
from pyg_setpool.bench.kinds.images.model import Network
from pyg_setpool.bench.kinds.trained import TrainedModel
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.schema import Schema


class ImageModel(TrainedModel):
    """Takes RGB `[B, 3, image_size, image_size]`, or one such image, as uint8 or from 0 to 1."""

    def __init__(self, schemas: list[Schema], grid: list[Settings]) -> None:
        super().__init__(schemas, grid)
        self.image_size = grid[0].image_size
        self.frozen = copy.deepcopy(_frozen_network(grid[0])).requires_grad_(False)

    def _build(self, schema: Schema, settings: Settings, task: Task) -> Network:
        size = settings.image_size
        assert size is not None
        with torch.no_grad():
            example = copy.deepcopy(_frozen_network(settings)).eval()(torch.zeros(1, 3, size, size))
        encoder = choose_backbone(settings.backbone).encoder(settings)
        return Network(encoder, settings, task, example)

    def train(self, mode: bool = True) -> "ImageModel":
        super().train(mode)
        self.frozen.eval()  # its batch norms keep their statistics
        return self

    def forward(self, images: Tensor) -> Tensor:
        size = self.image_size
        got = list(images.shape) if isinstance(images, Tensor) else type(images).__name__
        if got[-3:] != [3, size, size] or len(got) > 4:
            raise ValueError(
                f"Expected 'images' as a tensor [B, 3, {size}, {size}], got {got}. Put channels "
                "first, and scale the central square of each image to that size"
            )
        if images.dim() == 3:
            images = images[None]
        images = images.to(self.dtype) / (1 if images.is_floating_point() else 255)
        features = self.frozen(images)
        return self._average(network(features) for network in self.networks)


def _frozen_network(settings: Settings) -> nn.Module:
    """Returns what comes before the trained networks. All folds share it."""
    backbone = choose_backbone(settings.backbone)
    return pretrained(backbone.spec.name) if backbone.weights == "frozen" else nn.Identity()
