"""Images, as sets of patches or of a network's feature vectors."""

import functools
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.images.backbones import BACKBONES, choose_backbone, pretrained
from pyg_setpool.bench.kinds.images.fold import ImageFold, choose_augmentations
from pyg_setpool.bench.kinds.images.inputs import Maps
from pyg_setpool.bench.kinds.labelled import USES, Fitted, LabelledProblem, count
from pyg_setpool.bench.settings import PAPER_DEFAULTS, Settings
from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.images import (
    Images,
    count_images,
    frozen_features,
    read_images,
    weights_digest,
)


class ImageProblem(LabelledProblem):
    kind = "images"
    backbones = BACKBONES
    uses = (*USES, "augment", "image_size")
    defaults = PAPER_DEFAULTS
    data: Images

    @classmethod
    def claims(cls, source: Source) -> float:
        return count(source, count_images)

    @classmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> list["ImageProblem"]:
        for settings in grid:  # before the slow part
            choose_backbone(settings.backbone)
        images = read_images(source)
        problems = [cls(images, settings, source) for settings in grid]
        if not source.like:
            problems[0].splits(0)  # its mistakes are told before the slow part

        @functools.cache
        def maps(name: str, size: int) -> Maps:
            how: Any = {"cache": source.cache, "device": device, "notify": source.notify}
            return Maps(frozen_features(images, pretrained(name), size=size, **how))

        frozen = [problem for problem in problems if problem.backbone.weights == "frozen"]
        for problem in frozen:
            problem.maps = maps(problem.backbone.spec.name, problem.size)
        if not frozen:  # or else every image has been decoded
            images.check()
        return problems

    def __init__(self, images: Images, settings: Settings, source: Source) -> None:
        self.backbone = choose_backbone(settings.backbone)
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
        settings = replace(
            settings,
            backbone=str(self.backbone.spec),
            image_size=self.size,
            augment=",".join(augment) or "none",
        )
        super().__init__(images, settings, source)

    def backbone_defaults(self) -> dict[str, Any]:
        return {}

    def facts(self) -> dict[str, Any]:
        facts = super().facts()
        if self.backbone.weights != "scratch":
            facts["weights_hash"] = weights_digest(pretrained(self.backbone.spec.name))[:16]
        return facts

    def fold(self, split: Split, device: str, fitted: Fitted | None = None) -> ImageFold:
        return ImageFold(self.data, self.maps, self.resolved, split, device)

    def cost(self) -> int:
        """Roughly, in the time of a patch."""
        stored = self.maps and self.settings.augment == "none"
        return len(self.data) * self.size**2 // (256 if self.backbone.patch or stored else 8) + 1

    def describe(self) -> tuple[str, str, list[str]]:
        settings, pixels = self.settings, f"{self.size} x {self.size} pixels"
        return "", f"For {settings.backbone}: {pixels}, augmentation {settings.augment}", []
