"""The backbones for images: an MLP on patches, timm's networks, or a user's class."""

import copy
import functools
from dataclasses import dataclass

import torch
from torch import nn

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.images.model import Grid, Patches, papers_mlp
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.models.wiring import ElementMLP, check_options
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.bench.specs import Spec, parse
from pyg_setpool.data.datasets.image_features import Backbone
from pyg_setpool.data.io.extras import require

NETWORKS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}  # timm's names
BACKBONES = ("patches", *NETWORKS)
WEIGHTS = ("scratch", "pretrained", "frozen")


@functools.cache
def pretrained(name: str) -> Backbone:
    """Returns this process's copy of the network, on the CPU, without using random numbers."""
    with torch.random.fork_rng(devices=[]):
        return Backbone(NETWORKS[name], pretrained=True)


@dataclass(frozen=True)
class ImageBackbone:
    """A validated backbone. Its spec omits the options that have their default."""

    spec: Spec

    @property
    def weights(self) -> str:
        known = self.spec.name in NETWORKS
        return self.spec.options.get("weights", "scratch") if known else "scratch"

    @property
    def patch(self) -> int | None:
        return self.spec.options.get("size", 16) if self.spec.name == "patches" else None

    def encoder(self, settings: Settings) -> nn.Module:
        """Returns the trained encoder. It takes images, or a frozen network's feature maps."""
        name, options = self.spec
        if self.patch:
            width = 3 * self.patch**2
            if options.keys() - {"size", "layers"}:
                return Patches(self.patch, ElementMLP(width, settings))
            layers = options.get("layers", settings.layers)
            return Patches(self.patch, papers_mlp(width, settings.hidden, layers))
        if self.spec.is_custom:
            return Grid(plugins.load(name)(3, settings.hidden, **options))
        if self.weights == "scratch":
            return Grid(Backbone(NETWORKS[name], pretrained=False))
        return Grid(nn.Identity() if self.weights == "frozen" else copy.deepcopy(pretrained(name)))


def choose_backbone(text: str) -> ImageBackbone:
    spec = parse(text)
    if spec.is_custom:
        return ImageBackbone(spec)
    check_name("backbone", spec.name, [*BACKBONES, "module:Class"])
    if spec.name == "patches":
        check_options(spec, ["size"])
    elif unknown := sorted(spec.options.keys() - {"weights"}):
        raise BenchError(
            f"The backbone {spec.name} has no option {unknown[0]!r}. It takes weights."
        )
    elif spec.options.get("weights", "scratch") not in WEIGHTS:
        raise BenchError(f"Unknown weights in {text}. Choose from {', '.join(WEIGHTS)}.")
    else:
        require("timm", "vision", f"The backbone {spec.name}")
    defaults = ("size", 16), ("weights", "scratch")
    return ImageBackbone(
        Spec(spec.name, dict(o for o in spec.options.items() if o not in defaults))
    )
