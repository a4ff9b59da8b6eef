"""The augmented batches and the model of one split of an image dataset."""

import copy
import math
from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor, nn

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.images.backbones import choose_backbone, pretrained
from pyg_setpool.bench.kinds.images.inputs import Maps, Pixels
from pyg_setpool.bench.kinds.images.model import Network
from pyg_setpool.bench.kinds.labelled import LabelledFold, torch_generator
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.data.augment.images import cutout, flip, random_crop
from pyg_setpool.data.datasets.images import Images
from pyg_setpool.data.manifest import Split

# In the order in which they apply.
AUGMENTATIONS: dict[str, Callable[..., Tensor]] = {
    "crop": random_crop,
    "flip": flip,
    "vflip": partial(flip, vertical=True),
    "cutout": cutout,
}


def choose_augmentations(text: str) -> list[str]:
    words = {word.strip().lower() for word in text.split(",")} - {""}
    for word in sorted(words):
        check_name("augment", word, ["none", *AUGMENTATIONS])
    if not words or ("none" in words and len(words) > 1):
        raise BenchError(f"--augment takes none, or a list such as flip,cutout, not {text!r}.")
    return [name for name in AUGMENTATIONS if name in words]


class ImageFold(LabelledFold):
    """With `maps`, the network is frozen and is not part of the model.

    It then runs only on augmented images, since the feature maps of the originals are stored.
    """

    noun = "image"

    def __init__(
        self, images: Images, maps: Maps | None, settings: Settings, split: Split, device: str
    ) -> None:
        assert settings.augment
        assert settings.image_size
        super().__init__(images, settings, split, device)
        self.backbone = choose_backbone(settings.backbone)
        self.augmentations = choose_augmentations(settings.augment)
        self.pixels = Pixels(images, settings.image_size)
        self.unaugmented, self.frozen = maps or self.pixels, None
        if maps and self.augmentations:
            net = copy.deepcopy(pretrained(self.backbone.spec.name))
            self.frozen = net.requires_grad_(False).eval().to(device)

    def model(self) -> nn.Module:
        # Built before the pool, so that one seed gives every pool the same encoder.
        encoder = self.backbone.encoder(self.settings)
        example = self.unaugmented.batch(self.split.train[:1], "cpu")
        return Network(encoder, self.settings, self.task, example).to(self.device)

    def elements(self, model: Network, example: int) -> tuple[Tensor, np.ndarray]:
        x = model.encoder(self.unaugmented.batch(np.array([example]), self.device))[0]
        row, column = np.divmod(np.arange(len(x)), math.isqrt(len(x)))
        return x, np.stack([column, row], axis=1)

    def count_axes(self) -> int:
        return 2

    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        if rng is None or not self.augmentations:
            return model(self.unaugmented.batch(ids, self.device))
        generator = torch_generator(rng)
        transforms = [
            partial(AUGMENTATIONS[name], generator=generator) for name in self.augmentations
        ]
        batch = self.pixels.batch(ids, self.device, transforms)
        return model(batch if self.frozen is None else self.frozen(batch))
