"""Trains a classifier of sets, and exports it to ONNX. It needs the [onnx] extra.

    python examples/onnx_export.py [classifier.onnx]
    python examples/onnx_serve.py [classifier.onnx]

The sets are generated: points in a Gaussian blob, or on a ring with the same mean and variance.
"""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import Dim

from pyg_setpool import PSWEAggregation


def make_batch(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the points of all sets, their ptr and their labels."""
    sizes, labels = torch.randint(20, 80, (count,)), torch.randint(2, (count,))
    x = torch.randn(int(sizes.sum()), 2)
    on_ring = labels.repeat_interleave(sizes)[:, None] == 1
    return torch.where(on_ring, 2**0.5 * F.normalize(x), x), F.pad(sizes.cumsum(0), (1, 0)), labels


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool, self.head = PSWEAggregation(2, num_slices=16), torch.nn.Linear(16, 2)

    def forward(self, x: Tensor, ptr: Tensor) -> Tensor:
        return self.head(self.pool(x, ptr=ptr))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", default="classifier.onnx", help="the file to write")
parser.add_argument("--steps", type=int, default=200)
args = parser.parse_args()

torch.manual_seed(0)
model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(args.steps):
    x, ptr, labels = make_batch(32)
    optimizer.zero_grad()
    F.cross_entropy(model(x, ptr), labels).backward()
    optimizer.step()

x, ptr, labels = make_batch(500)
correct = model.eval()(x, ptr).argmax(1) == labels
print(f"torch, on generated sets: {correct.float().mean():.0%} test accuracy")

torch.onnx.export(
    model,
    (x, ptr),
    args.path,
    dynamo=True,
    dynamic_shapes={"x": {0: Dim.DYNAMIC}, "ptr": {0: Dim.DYNAMIC}},  # any sets, of any sizes
    output_names=["logits"],
    external_data=False,
    verbose=False,
)
print(f"Wrote {args.path}")
