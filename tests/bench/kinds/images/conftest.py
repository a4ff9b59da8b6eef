import numpy as np
import pytest
import torch

from pyg_setpool.bench import compare
from pyg_setpool.bench.kinds.images import backbones
from tests.bench.helpers import SMALL
from tests.data.media import encode, write


def stripes(count=12):
    """Noisy images of mixed sizes, in two classes that no flip or colour tells apart."""
    rng, files = np.random.default_rng(0), {}
    for i in range(2 * count):
        side = 16 if i % 5 else 24
        lines = np.broadcast_to(np.arange(side) * 16 // side % 2 * 160, (side, side))
        pixels = (lines if i % 2 else lines.T)[..., None] + rng.integers(90, size=(side, side, 3))
        files[f"{('across', 'down')[i % 2]}/{i:02}.png"] = encode(pixels.astype(np.uint8))
    return files


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "STRIPES", stripes())


@pytest.fixture
def run(folder, tmp_path):
    small = SMALL | {"backbone": "patches(size=4)", "image_size": 16, "epochs": 2, "folds": 2}
    return lambda **options: compare(**small | {"dataset": folder, "root": tmp_path} | options)


@pytest.fixture
def hub(monkeypatch):
    """A tiny ResNet stands in for resnet18, and seeded weights for the download."""
    timm = pytest.importorskip("timm")
    create, state = timm.create_model, {"seed": 7}

    def create_model(name, pretrained, **options):
        if pretrained:
            torch.manual_seed(state["seed"])
        return create("test_resnet", pretrained=False, zero_init_last=False, **options)

    monkeypatch.setattr(timm, "create_model", create_model)
    backbones.pretrained.cache_clear()
    yield state
    backbones.pretrained.cache_clear()
