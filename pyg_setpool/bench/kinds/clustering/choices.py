"""Chooses the source of each row's tasks from `--dataset` and `--backbone`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clustering.sources import (
    COMPONENTS,
    Classes,
    Mixtures,
    TaskSource,
    project,
)
from pyg_setpool.bench.kinds.images import backbones
from pyg_setpool.bench.models.wiring import check_options
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.results.text import digest
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.bench.specs import Spec, expand, parse
from pyg_setpool.data.datasets.image_features import frozen_features, weights_digest
from pyg_setpool.data.datasets.images import Images
from pyg_setpool.data.load import load
from pyg_setpool.data.source import Source

NETWORKS = ("resnet50", "resnet18")
IMAGE_SIZE, FEATURES = 224, 512


def is_mixtures(source: Source) -> bool:
    name = source.dataset
    return isinstance(name, str) and bool(re.fullmatch(r"mixtures\s*(\(.*\))?", name))


def mixtures(source: Source, grid: list[Settings]) -> Iterator[tuple[TaskSource, Settings]]:
    for spec in expand(source.dataset):
        for settings in grid:
            check_name("backbone", parse(settings.backbone).name, ["mlp"])
            check_options(parse(settings.backbone))
            if settings.image_size:
                raise BenchError("--image-size is for images, not for mixtures. Leave it out.")
            yield Mixtures(_components(spec) or COMPONENTS), settings


def classes(
    source: Source, grid: list[Settings], device: str
) -> Iterator[tuple[TaskSource, Settings]]:
    images = load(replace(source, kind="images", task=None))
    size = grid[0].image_size or IMAGE_SIZE
    specs = {settings.backbone: parse(settings.backbone) for settings in grid}
    validate, components = PROTOCOLS[grid[0].protocol].validate, {}
    for text, spec in specs.items():  # before any features are computed
        check_name("backbone", spec.name, NETWORKS)
        components[text] = _count_components(_components(spec), images, validate)

    task_sources = {}
    extraction: Any = {"cache": source.cache, "device": device, "notify": source.notify}
    for text, spec in specs.items():
        network = backbones.pretrained(spec.name)
        features = project(
            frozen_features(images, network, size=size, pooled=True, **extraction), FEATURES
        )
        # Likelihoods of other features cannot be compared, so they count as other data.
        data_hash = digest([images.digest(), weights_digest(network), size, components[text]])
        task_sources[text] = Classes(images.name, data_hash, features, images.y, components[text])
    for one in grid:
        name = specs[one.backbone].name
        yield task_sources[one.backbone], replace(one, backbone=name, image_size=size)


def _components(spec: Spec) -> int | None:
    if unknown := sorted(spec.options.keys() - {"components"}):
        raise BenchError(
            f"For clustering, {spec.name} has no option {unknown[0]!r}. It takes components."
        )
    count = spec.options.get("components")
    if count is not None and (type(count) is not int or count < 2):
        raise BenchError(f"The components of {spec} must be an integer from 2, such as 4.")
    return count


def _count_components(requested: int | None, images: Images, validate: bool) -> int:
    """Returns the number of classes per set. Each split needs that many separate classes."""
    classes, splits = len(np.unique(images.y)), 3 if validate else 2
    count = requested or max(2, min(COMPONENTS, classes // splits))
    if count * splits > classes:
        remedy = "Lower components" if count > 2 else "Add classes"
        if validate:
            remedy += f", or use --protocol paper, which needs {2 * count}"
        raise BenchError(
            f"{images.name} has {classes} classes, but sets of {count} held-out classes need "
            f"{count * splits}. {remedy}."
        )
    return count
