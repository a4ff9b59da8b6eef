"""An image dataset with its backbone and folds, checked before any training."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.images.backbones import choose_backbone, pretrained
from pyg_setpool.bench.kinds.images.fold import ImageFold, choose_augmentations
from pyg_setpool.bench.kinds.images.inputs import Maps
from pyg_setpool.bench.kinds.problem import Split
from pyg_setpool.bench.kinds.splits import class_splits
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.images import Images, weights_digest


class ImageProblem:
    """The folds are the dataset's own split, or else stratified."""

    def __init__(self, images: Images, settings: Settings) -> None:
        if len(images.classes) < 2:
            raise BenchError(f"{images.name} has only one class. Give it at least two labels.")
        self.images, self.backbone = images, choose_backbone(settings.backbone)
        self.maps: Maps | None = None  # a frozen backbone needs them before its first fold
        patch = self.backbone.patch
        self.size = settings.image_size or (256 if patch else 224)
        if patch and self.size % patch:
            raise BenchError(
                f"Patches of {patch} pixels do not tile an image of {self.size}. "
                f"Set --image-size to a multiple of {patch}."
            )
        default = "none" if self.backbone.weights == "frozen" else "flip,cutout"
        augment = choose_augmentations(default if settings.augment is None else settings.augment)
        self.settings = replace(
            settings,
            backbone=str(self.backbone.spec),
            image_size=self.size,
            augment=",".join(augment) or "none",
            folds=settings.folds if images.is_train is None else 1,
        )

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        images = self.images
        facts = {
            "kind": "images",
            "dataset": images.name,
            "data_hash": images.digest(),
            "task": "classification",
            "metric": "accuracy",
            "split": "stratified" if images.is_train is None else "own",
            "num_images": len(images),
            "num_outputs": len(images.classes),
        }
        if self.backbone.weights != "scratch":
            facts["weights_hash"] = weights_digest(pretrained(self.backbone.spec.name))[:16]
        return facts

    def splits(self, seed: int) -> list[Split]:
        images = self.images
        return class_splits(images.name, images.y, images.is_train, self.settings, seed)

    def fold(self, split: Split, device: str) -> ImageFold:
        return ImageFold(self.images, self.maps, self.settings, split, device)

    def cost(self) -> int:
        """Roughly, in the time of a patch."""
        stored = self.maps and self.settings.augment == "none"
        return len(self.images) * self.size**2 // (256 if self.backbone.patch or stored else 8) + 1

    def summary(self) -> list[str]:
        images, settings = self.images, self.settings
        if images.is_train is None:
            folds = f"{settings.folds} stratified"
            odd = int(np.sum(np.bincount(images.y) < settings.folds))
            fault = "fewer images than folds"
        else:
            folds = f"the dataset's own split, which tests on {np.sum(~images.is_train)} images"
            odd = len(images.classes) - len(np.unique(images.y[images.is_train]))
            fault = "no training images"
        return [
            f"{images.name}: {len(images)} images, {len(images.classes)} classes",
            f"For {settings.backbone}: {self.size} x {self.size} pixels, "
            f"augmentation {settings.augment}. Folds: {folds}",
            *([f"Note: {odd} class(es) have {fault}."] if odd else []),
        ]
