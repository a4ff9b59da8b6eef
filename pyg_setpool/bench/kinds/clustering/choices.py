"""From `--dataset` and `--backbone` to problems."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clustering.problem import ClusteringProblem
from pyg_setpool.bench.kinds.clustering.sources import COMPONENTS, Classes, Mixtures, project
from pyg_setpool.bench.kinds.images import backbones
from pyg_setpool.bench.kinds.kind import locate
from pyg_setpool.bench.kinds.problem import Problem, digest
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.run.ranks import choose_devices
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.bench.specs import Spec, expand, parse
from pyg_setpool.data.images import (
    Images,
    frozen_features,
    holds_images,
    read_images,
    weights_digest,
)

_NETWORKS = ("resnet50", "resnet18")
BACKBONES = ("mlp", *_NETWORKS)
IMAGE_SIZE, FEATURES = 224, 512


def is_mixtures(source: Any) -> bool:
    return isinstance(source, str) and bool(re.fullmatch(r"mixtures\s*(\(.*\))?", source))


def mixture_problems(source: str, grid: list[Settings]) -> list[Problem]:
    for settings in grid:
        check_name("backbone", settings.backbone, ["mlp"])
        if settings.image_size:
            raise BenchError("--image-size is for images, not for mixtures. Leave it out.")
    sources = [Mixtures(_components(spec) or COMPONENTS) for spec in expand(source)]
    return [ClusteringProblem(one, settings) for one in sources for settings in grid]


def image_problems(
    source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
) -> list[Problem]:
    if not (path := locate(source, options.root)) or not holds_images(path):
        raise BenchError(
            f"--task clustering found no images in {path or source!s:.200}. "
            "Pass a folder or zip of class folders as --dataset, or mixtures."
        )
    images, size = read_images(path), grid[0].image_size or IMAGE_SIZE
    if options.backbone is None:
        grid = [replace(settings, backbone=_NETWORKS[0]) for settings in grid]
    specs = {settings.backbone: parse(settings.backbone) for settings in grid}
    validate, components = PROTOCOLS[grid[0].protocol].validate, {}
    for text, spec in specs.items():  # before any features are computed
        check_name("backbone", spec.name, _NETWORKS)
        components[text] = _fitting(_components(spec), images, validate)

    sources, cache = {}, options.root / "cache"
    for text, spec in specs.items():
        network, device = backbones.pretrained(spec.name), choose_devices(options.device, 1)[0]
        features = frozen_features(
            images, network, size=size, pooled=True, cache=cache, device=device, notify=say
        )
        # Likelihoods of other features cannot be compared, so they count as other data.
        data_hash = digest([images.digest(), weights_digest(network), size, components[text]])
        features = project(features, FEATURES)
        sources[text] = Classes(images.name, data_hash, features, images.y, components[text])
    return [
        ClusteringProblem(
            sources[one.backbone], replace(one, backbone=specs[one.backbone].name, image_size=size)
        )
        for one in grid
    ]


def _components(spec: Spec) -> int | None:
    if unknown := sorted(spec.options.keys() - {"components"}):
        raise BenchError(
            f"For clustering, {spec.name} has no option {unknown[0]!r}. It takes components."
        )
    count = spec.options.get("components")
    if count is not None and (type(count) is not int or count < 2):
        raise BenchError(f"The components of {spec} must be a whole number from 2, such as 4.")
    return count


def _fitting(asked: int | None, images: Images, validate: bool) -> int:
    """Classes in a set. Each part of a split needs as many of its own."""
    classes, parts = len(np.unique(images.y)), 2 + validate
    count = asked or max(2, min(COMPONENTS, classes // parts))
    if count * parts > classes:
        remedy = "Lower components" if count > 2 else "Add classes"
        remedy += f", or use --protocol paper, which needs {2 * count}" * validate
        raise BenchError(
            f"{images.name} has {classes} classes, but sets of {count} held-out classes need "
            f"{count * parts}. {remedy}."
        )
    return count
