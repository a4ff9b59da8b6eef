"""Classifies images as sets of patches, or of a pretrained network's grid cells.

    python examples/image_classification.py [UCMerced_LandUse.zip] [--backbone resnet18.a1_in1k]

The path is a folder or zip of class folders, whose images may differ in shape. Without one, the
images are scikit-learn's handwritten digits. A backbone needs timm, and downloads its weights.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor
from torch_geometric.nn import MLP, MeanAggregation

from pyg_setpool import PSWEAggregation
from pyg_setpool.transforms import grid_set, patch_set


def read_images(path: Path) -> tuple[list[Tensor], np.ndarray]:
    """Returns images [3, H, W] whose shorter side is 64, and the name of each one's folder."""
    from PIL import Image, ImageOps

    if path.is_file():
        with tempfile.TemporaryDirectory() as scratch:
            shutil.unpack_archive(path, scratch)
            return read_images(Path(scratch))
    suffixes = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
    files = sorted(file for file in path.rglob("*/[!.]*") if file.suffix.lower() in suffixes)
    if not files:
        raise SystemExit("Found no CLASS/IMAGE files. Pass a folder or zip of class folders")
    small = (ImageOps.cover(Image.open(file).convert("RGB"), (64, 64)) for file in files)
    images = [torch.tensor(np.array(image)).permute(2, 0, 1) / 255 for image in small]
    return images, np.array([file.parent.name for file in files])


@torch.no_grad()
def feature_maps(images: list[Tensor], name: str) -> list[Tensor]:
    import timm

    net = timm.create_model(name, pretrained=True).eval()
    mean, std = (torch.tensor(net.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    return [net.forward_features(((image - mean) / std)[None])[0] for image in images]


class Classifier(torch.nn.Module):
    def __init__(self, pool: torch.nn.Module, classes: int) -> None:
        super().__init__()
        self.mlp, self.pool = MLP([-1, 64, 64]), pool
        self.head = torch.nn.Linear(64, classes)

    def forward(self, x: Tensor, pos: Tensor, index: Tensor) -> Tensor:
        angles = (torch.pi * pos[:, :, None] * torch.arange(1, 4)).flatten(1)
        return self.head(self.pool(self.mlp(torch.cat([x, angles.sin(), angles.cos()], 1)), index))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", type=Path, help="a folder or zip of class folders")
parser.add_argument("--backbone", help="a timm model, such as resnet18.a1_in1k")
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()

torch.manual_seed(0)
if args.path:
    images, names = read_images(args.path)
else:
    digits = load_digits()
    images, names = list(torch.tensor(digits.images / 16).float()[:, None]), digits.target
if args.backbone:
    images = feature_maps(images, args.backbone)
labels = torch.tensor(np.unique(names, return_inverse=True)[1])
train, test = torch.randperm(len(images)).tensor_split([len(images) * 4 // 5])
print(f"{args.path or 'Digits'}: {len(train)} training and {len(test)} test images")


def as_sets(ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    batch = [images[i] for i in ids]  # a list, so the sizes may differ
    return grid_set(batch) if args.backbone else patch_set(batch, 4 if args.path else 2)


for pool in MeanAggregation(), PSWEAggregation(64, num_ref_points=16):
    model = Classifier(pool, int(labels.max()) + 1)
    model(*as_sets(train[:2]))  # sets the first layer's width
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, args.steps)
    for ids in train[torch.randint(len(train), (args.steps, 32))]:
        optimizer.zero_grad()
        F.cross_entropy(model(*as_sets(ids)), labels[ids]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        predictions = torch.cat([model.eval()(*as_sets(ids)).argmax(1) for ids in test.split(64)])
    print(
        f"{type(pool).__name__}: {(predictions == labels[test]).float().mean():.0%} test accuracy"
    )
