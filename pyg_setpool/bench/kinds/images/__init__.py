"""Images as a `Problem`."""

import functools
from collections.abc import Callable
from typing import Any

from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.images.backbones import BACKBONES, pretrained
from pyg_setpool.bench.kinds.images.inputs import Maps
from pyg_setpool.bench.kinds.images.problem import ImageProblem
from pyg_setpool.bench.kinds.kind import Kind, locate
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.run.ranks import choose_devices
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.graphs.read import BUILT_IN
from pyg_setpool.data.images import frozen_features, holds_images, read_images


class ImageKind(Kind):
    name = "images"
    backbones = BACKBONES
    uses = ("augment", "image_size")

    def claims(self, source: Any, options: Options) -> bool:
        if isinstance(source, str) and source.lower() in BUILT_IN:
            return False
        path = locate(source, options.root)
        return path is not None and holds_images(path)

    def problems(
        self, source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
    ) -> list[Problem]:
        path = locate(source, options.root)
        assert path
        images = read_images(path)
        if options.task not in (None, "classification"):
            raise BenchError(
                f"The task of {images.name} is classification. Leave out --task {options.task}."
            )
        problems = [ImageProblem(images, settings) for settings in grid]
        problems[0].splits(0)  # its mistakes are told before the slow part

        @functools.cache
        def maps(name: str, size: int) -> Maps:
            cache, device = options.root / "cache", choose_devices(options.device, 1)[0]
            net = pretrained(name)
            return Maps(
                frozen_features(images, net, size=size, cache=cache, device=device, notify=say)
            )

        frozen = [problem for problem in problems if problem.backbone.weights == "frozen"]
        for problem in frozen:
            problem.maps = maps(problem.backbone.spec.name, problem.size)
        if not frozen:  # or else every image has been decoded
            images.check()
        return list(problems)
