"""Learns to cluster: UMBC with a set transformer maps points to a mixture of four Gaussians.

    python examples/clustering_mixtures.py [points.csv] [--plot clusters.png]

It trains on generated mixtures. It then clusters a new one, or your points: rows of numbers in a
.csv or .npy file, or the first cloud of an .npz file's `points`, along their two main axes.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from pyg_setpool import SAB, PMAAggregation, UMBCAggregation

K, WIDTH = 4, 32


def mixture(logits: Tensor, means: Tensor, stds: Tensor) -> MixtureSameFamily:
    return MixtureSameFamily(Categorical(logits=logits), Independent(Normal(means, stds), 1))


def make_tasks(count: int) -> MixtureSameFamily:
    logits = torch.empty(count, K).exponential_().log()  # flat Dirichlet weights
    means, variances = 8 * torch.rand(count, K, 2) - 4, 0.3 + 0.3 * torch.rand(count, K, 2)
    return mixture(logits, means, variances.sqrt())


def read_points(path: Path) -> Tensor:
    if path.suffix == ".npz":
        rows = np.load(path)["points"][0]
    else:
        rows = np.load(path) if path.suffix == ".npy" else np.genfromtxt(path, delimiter=",")
    x = torch.tensor(rows).float()
    x = x[:, x.isfinite().any(0)]  # drop columns of text
    x = x[x.isfinite().all(1)]  # drop the header, and rows with missing values
    x = (x - x.mean(0)) @ torch.linalg.eigh(x.T.cov()).eigenvectors[:, [-1, -2]]
    return 2 * x / x.std()  # the scale of the training tasks


class SetTransformer(torch.nn.Module):
    """Reads UMBC's slots, [sets, slots, WIDTH], and gives five numbers for each component."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = SAB(WIDTH, heads=4), SAB(WIDTH, heads=4)
        self.pool, self.head = PMAAggregation(WIDTH, K, heads=4), torch.nn.Linear(WIDTH, 5)

    def forward(self, slots: Tensor) -> Tensor:
        return self.head(self.decoder(self.pool(self.encoder(slots)).view(-1, K, WIDTH)))


def as_mixture(out: Tensor) -> MixtureSameFamily:
    out = out.view(-1, K, 5)
    return mixture(out[..., 0], 3 * out[..., 1:3], 0.1 + out[..., 3:].exp())


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", type=Path, help="a .csv, .npy or .npz file of points")
parser.add_argument("--plot", type=Path, help="where to save a picture (needs matplotlib)")
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()

torch.manual_seed(0)
points = read_points(args.path) if args.path else make_tasks(1).sample((400,))[:, 0]
model = UMBCAggregation(2, WIDTH, num_slots=16, slot_encoder=SetTransformer())
optimizer = torch.optim.Adam(model.parameters(), fused=True)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, args.steps)
for _ in range(args.steps):
    x = make_tasks(16).sample((64,))  # [points, tasks, 2]
    optimizer.zero_grad()
    (-as_mixture(model(x, dim=0)).log_prob(x).mean()).backward()
    optimizer.step()
    schedule.step()

model.eval().requires_grad_(False)
truth = make_tasks(200)
x = truth.sample((200,))
print("Log-likelihood of a point, on 200 generated mixtures")
print(f"  the true mixtures: {truth.log_prob(x).mean():.2f}")
print(f"  the model:         {as_mixture(model(x, dim=0)).log_prob(x).mean():.2f}")
print(f"  one Gaussian:      {Normal(x.mean(0), x.std(0)).log_prob(x).sum(-1).mean():.2f}")

state = model.init_state(1)
for chunk in points.split(8):
    state = model.update(state, chunk)
at_once, streamed = as_mixture(model(points)), as_mixture(model.finalize(state))
print(f"On {args.path or 'one more generated mixture'}")
print(f"  all points at once: {at_once.log_prob(points[:, None]).mean():.4f}")
print(f"  8 points at a time: {streamed.log_prob(points[:, None]).mean():.4f}")

if args.plot:
    from matplotlib.figure import Figure
    from matplotlib.patches import Ellipse

    components, weights = streamed.component_distribution, streamed.mixture_distribution.probs[0]
    cluster = (components.log_prob(points[:, None]) + weights.log()).argmax(1)
    axes = Figure(layout="constrained").subplots()
    for k, (mean, std) in enumerate(zip(components.mean[0], components.stddev[0], strict=True)):
        axes.scatter(*points[cluster == k].T, s=6, color=f"C{k}", label=f"weight {weights[k]:.2f}")
        axes.add_patch(Ellipse(mean.tolist(), *(4 * std).tolist(), fill=False, color=f"C{k}"))
    axes.set(aspect="equal", title="Predicted components, to two standard deviations")
    axes.figure.legend(loc="outside lower center", ncols=K)
    axes.figure.savefig(args.plot)
