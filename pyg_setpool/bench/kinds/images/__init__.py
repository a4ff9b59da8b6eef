"""Images, as sets of patches or of a network's feature vectors."""

import functools
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.images.backbones import BACKBONES, choose_backbone, pretrained
from pyg_setpool.bench.kinds.images.fold import ImageFold, choose_augmentations
from pyg_setpool.bench.kinds.images.inputs import Maps
from pyg_setpool.bench.kinds.images.trained import ImageModel
from pyg_setpool.bench.kinds.labelled import COMMON_OPTIONS, LabelledProblem
from pyg_setpool.bench.settings import PAPER_DEFAULTS, Settings
from pyg_setpool.data.datasets.image_features import frozen_features, weights_digest
from pyg_setpool.data.datasets.images import Images
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source


class ImageProblem(LabelledProblem):
    kind = "images"
    trained = ImageModel
    backbones = BACKBONES
    supported_options = (*COMMON_OPTIONS, "augment", "image_size")
    defaults = PAPER_DEFAULTS
    data: Images

    @classmethod
    def check(cls, settings: Settings) -> None:
        choose_backbone(settings.backbone)

    @classmethod
    def for_dataset(
        cls, data: Images, source: Source, grid: list[Settings], device: str
    ) -> list["ImageProblem"]:
        problems = [cls(data, settings, source) for settings in grid]
        if data.labelled:
            problems[0].splits(0)  # raises for a mistake before the slow part

        @functools.cache
        def maps(name: str, size: int) -> Maps:
            options: Any = {"cache": source.cache, "device": device, "notify": source.notify}
            return Maps(frozen_features(data, pretrained(name), size=size, **options))

        for problem in problems:
            if problem.backbone.weights == "frozen":
                problem.maps = maps(problem.backbone.spec.name, problem.size)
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

    def fold(self, split: Split, device: str) -> ImageFold:
        return ImageFold(self.data, self.maps, self.resolved, split, device)

    def cost(self) -> int:
        """Roughly, in the time of a patch."""
        stored = self.maps and self.settings.augment == "none"
        return len(self.data) * self.size**2 // (256 if self.backbone.patch or stored else 8) + 1

    def describe(self) -> tuple[str, str, list[str]]:
        settings, pixels = self.settings, f"{self.size} x {self.size} pixels"
        return "", f"For {settings.backbone}: {pixels}, augmentation {settings.augment}", []
