"""Draws the manual's pictures of the pools, from their real outputs, into `docs/images`."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import matplotlib
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from torch import Tensor, nn
from torch_geometric.nn import MeanAggregation, SetTransformerAggregation

import pyg_setpool as sp

COLOURS = BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
GREY = "#999999"
STYLE = {
    "font.size": 11,
    "axes.titlesize": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 10,
}
CORNERS = torch.tensor([[-2.0, -1.0], [0.0, 2.0], [2.0, -1.0]])


def panels(figure: Figure, *titles: str) -> list[Axes]:
    return [figure.add_subplot(1, len(titles), n + 1, title=t) for n, t in enumerate(titles)]


def plane(axes: Axes, limit: float = 4) -> None:
    axes.set(xlim=(-limit, limit), ylim=(-limit, limit), xticks=[], yticks=[], aspect="equal")
    axes.spines[:].set(visible=True, color="#dddddd")


def levels(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) / count


def two_humps(count: int) -> Tensor:
    return 0.4 * torch.randn(count, 1) + torch.where(torch.arange(count)[:, None] % 3 == 0, 2, -1)


def clusters(sets: int, size: int = 30) -> Tensor:
    """`[sets, 3, size, 2]`."""
    centres = CORNERS[:, None] + 0.4 * torch.randn(sets, 3, 1, 2)
    return centres + 0.45 * torch.randn(sets, 3, size, 2)


@torch.enable_grad()
def train(modules: list[nn.Module], loss: Callable[[], Tensor], steps: int) -> None:
    model = nn.ModuleList(modules)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    model.eval()


def same_mean(figure: Figure) -> None:
    count, size = 30, 200
    angle, noise = 2 * math.pi * torch.rand(count, size), torch.randn(3, count, size, 2)
    sides = torch.tensor([[1.0, 1.0], [-1.0, -1.0]]).repeat(size // 2, 1)
    shapes = {
        "Blob": 0.7 * noise[0],
        "Ring": 2 * torch.stack([angle.cos(), angle.sin()], -1) + 0.12 * noise[1],
        "Two clusters": 1.3 * sides + 0.35 * noise[2],
    }
    sets = torch.cat([x - x.mean(1, keepdim=True) for x in shapes.values()])
    means = sp.pool_dense(MeanAggregation(), sets)
    pooled = sp.pool_dense(sp.PSWEAggregation(2), sets)
    pooled = pooled - pooled.mean(0)

    figure.set_size_inches(9, 2.5)
    before, after = figure.subfigures(1, 2, width_ratios=[3, 2], wspace=0.05)
    before.suptitle("Three kinds of set, all with the same mean", weight="bold")
    after.suptitle(f"{count} sets of each kind, pooled", weight="bold")
    mean, ours = panels(after, "Mean: identical", "PSWE: distinct")
    for n, axes in enumerate(panels(before, *shapes)):
        own, colour = slice(n * count, (n + 1) * count), COLOURS[n]
        axes.scatter(*sets[own][0].T, s=6, color=colour)
        axes.plot(*means[own][0], "k+", markersize=12, markeredgewidth=2)
        mean.scatter(*means[own].T, s=(18 - 6 * n) ** 2, color=colour)
        ours.scatter(*pooled[own].T, s=14, color=colour, alpha=0.7)
        plane(axes, 2.8)
    plane(mean)
    plane(ours, 1.2 * pooled.abs().max().item())


def learned_quantiles(figure: Figure) -> None:
    x, bands = two_humps(48), 8
    left, right = panels(figure, "One channel, sorted", "Weights choose the statistic")

    def statistics(weights: Tensor) -> Tensor:
        pool = sp.LearnedQuantileAggregation(len(weights), bands)
        pool.weight.copy_(weights - mean)
        return pool(x.expand(-1, len(weights)))[0]

    pick = torch.eye(bands + 2)  # the minimum, each band, the maximum
    mean = pick[1:-1].mean(0)
    low, *means, high = statistics(pick)
    left.plot(levels(len(x)), x.sort(0).values, ".", color=GREY, label="values")
    edges = torch.linspace(0, 1, bands + 1)
    left.hlines(means, edges[:-1], edges[1:], color=BLUE, linewidth=3, label="band means")
    left.plot([0.01, 0.99], [low, high], "o", color=ORANGE, label="min and max")
    left.set(xlabel="relative rank", ylabel="value")
    left.legend()

    named = {"mean": mean, "median": pick[4:6].mean(0), "max": pick[-1]}
    named["range"] = pick[-1] - pick[0]
    weights = torch.stack(list(named.values()))
    right.imshow(weights, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    values = (f"{n} = {v:.1f}" for n, v in zip(named, statistics(weights), strict=True))
    right.set_yticks(range(len(named)), list(values))
    right.set_xticks([0, 4.5, 9], ["min", "8 bands", "max"])
    right.set_xlabel("blue: positive, red: negative")


def fspool(figure: Figure) -> None:
    pool = sp.FSPoolAggregation(1, num_pieces=4)
    left, right = panels(figure, "One channel, sorted", "Weights by relative rank")
    right.plot(torch.linspace(0, 1, 5), pool.weight[0].detach(), color=GREY, label="learned f")
    for size, colour, marker in (12, BLUE, "o"), (4, ORANGE, "s"):
        x = torch.randn(size, 1).sort(0, descending=True).values
        weights = torch.autograd.functional.jacobian(pool, x).flatten()
        ranks = torch.linspace(0, 1, size)
        left.plot(ranks, x, marker, color=colour, label=f"a set of {size}")
        right.plot(ranks, weights, marker, color=colour)
    left.set(xlabel="relative rank", ylabel="value")
    right.set(xlabel="relative rank", ylabel="weight")
    left.legend()
    right.legend()


def pswe(figure: Figure) -> None:
    x, direction = clusters(1, 12).view(-1, 2), torch.tensor([0.94, 0.34])
    pool = sp.PSWEAggregation(2, 1, 12)
    pool.theta.copy_(direction)
    left, right = panels(figure, "Project onto a direction", "Compare with the reference")
    feet = (x @ direction)[:, None] * direction
    left.axline((0, 0), direction.tolist(), color="black", linewidth=1)
    left.plot(*torch.stack([x, feet]).permute(2, 0, 1), color="#dddddd", zorder=0)
    left.scatter(*x.T, s=14, color=GREY)
    left.scatter(*feet.T, s=14, color=BLUE, zorder=3)
    plane(left)
    reference = pool.reference[0].detach()
    quantiles, at = reference - pool.embed(x)[0, 0], levels(12)
    right.vlines(at, quantiles, reference, color=GREY, label="embedding")
    right.plot(at, quantiles, "o", color=BLUE, label="quantiles")
    right.plot(at, reference, "s", color=ORANGE, label="reference")
    right.set(xlabel="relative rank", ylabel="projected value")
    right.legend()


def streaming_pswe(figure: Figure) -> None:
    x = two_humps(3000)
    exact = sp.PSWEAggregation(1, 1, 24, init="identity")
    sketched = sp.StreamingPSWEAggregation.from_pswe(exact)
    left, right = panels(figure, "Histograms of chunks add up", "Quantiles from the histogram")
    chunks = [chunk[:, 0].numpy() for chunk in x.chunk(3)]
    left.hist(chunks, 30, stacked=True, color=COLOURS[:3], label=[f"chunk {n}" for n in "123"])
    left.set(xlabel="projected value", ylabel="count")
    for pool, style, label in (exact, "k-", "by sorting"), (sketched, "o", "from 512 bins"):
        right.plot(levels(24), pool.reference[0] - pool.embed(x)[0, 0], style, label=label)
    right.set(xlabel="relative rank", ylabel="projected value")
    left.legend()
    right.legend()


def fsw(figure: Figure) -> None:
    pool, frequencies = sp.FSWAggregation(1, 200), torch.linspace(0, 5, 200)
    pool.theta.fill_(1)
    pool.frequency.copy_(frequencies)
    left, right = panels(figure, "Two slices with the same mean", "Their Fourier coefficients")
    for x, colour in (two_humps(300), BLUE), (0.6 * torch.randn(300, 1), ORANGE):
        x = x - x.mean()
        left.plot(levels(len(x)), x.sort(0).values, color=colour)
        right.plot(frequencies, pool(x)[0], color=colour)
    left.set(xlabel="relative rank u", ylabel="quantile Q(u)")
    right.set(xlabel="frequency (one per slice)", ylabel="output")


def gated_attention(figure: Figure) -> None:
    pool, head = sp.GatedAttentionAggregation(2, 16), nn.Linear(2, 1)
    labels = torch.arange(32.0)[:, None] % 2

    def bags() -> Tensor:
        x = 0.9 * torch.randn(32, 60, 2)
        x[1::2, :3] = 2.6 + 0.4 * torch.randn(16, 3, 2)
        return x

    loss = nn.BCEWithLogitsLoss()
    train([pool, head], lambda: loss(head(sp.pool_dense(pool, bags())), labels), 150)
    x = bags()[1]
    left, right = panels(figure, "3 of 60 instances decide the label", "Attention, as area")
    colours = [ORANGE] * 3 + [GREY] * 57
    left.scatter(*x.T, s=16, color=colours)
    right.scatter(*x.T, s=3 + 700 * pool.attention(x).flatten(), color=colours, alpha=0.8)
    plane(left)
    plane(right)


def _slots(figure: Figure, pool: nn.Module, name: str) -> None:
    """Trains each of three slots to find the centre of one cluster, and shows its weights."""
    encoder, head = nn.Linear(2, 16), nn.Linear(16, 2)

    def loss() -> Tensor:
        x = clusters(16, 10)
        slots = sp.pool_dense(pool, encoder(x.flatten(1, 2))).view(16, 3, -1)
        return (head(slots) - x.mean(2)).square().mean()

    train([encoder, pool, head], loss, 400)
    x = clusters(1).view(-1, 2)
    weights = pool.attention(encoder(x))[:, 0].T
    figure.supxlabel("Area shows the weight of each element", fontsize=11)
    for n, axes in enumerate(panels(figure, *(f"{name} {k}" for k in "123"))):
        axes.scatter(*x.T, s=4, color=GREY)
        axes.scatter(*x.T, s=70 * weights[n] / weights[n].max(), color=COLOURS[n], alpha=0.7)
        plane(axes)


def pma(figure: Figure) -> None:
    _slots(figure, sp.PMAAggregation(16, 3), "Seed")


def sse(figure: Figure) -> None:
    _slots(figure, sp.SSEAggregation(16, num_slots=3, slot_type="deterministic"), "Slot")


def umbc(figure: Figure) -> None:
    points = clusters(1, 64).view(-1, 2)
    points = points[points[:, 0].argsort()]
    x = nn.Linear(2, 16)(points)
    alone = SetTransformerAggregation(16).eval()
    pool = sp.UMBCAggregation(16, slot_encoder=alone).eval()
    left, right = panels(figure, "A set arrives in chunks", "Set Transformer, untrained")
    for chunk, colour in zip(points.chunk(4), COLOURS, strict=True):
        left.scatter(*chunk.T, s=10, color=colour)
    plane(left)

    def error(chunked: Tensor, whole: Tensor) -> Tensor:
        return 100 * (chunked - whole).norm() / whole.norm()

    counts = [1, 2, 4, 8, 16]
    averaged = [
        error(torch.stack([alone(c) for c in x.chunk(n)]).mean(0), alone(x)) for n in counts
    ]
    streamed = [error(sp.pool_chunks(pool, x.chunk(n), 1), pool(x)) for n in counts]
    right.plot(counts, averaged, "s-", color=GREY, label="mean over chunks")
    right.plot(counts, streamed, "o-", color=BLUE, label="with UMBC")
    right.set(xlabel="chunks", ylabel="change of the output (%)", xticks=counts)
    right.legend()


def diffem(figure: Figure) -> None:
    x, pool = clusters(1, 50).view(-1, 2), sp.DiffEMAggregation(2, 3)
    pool.prior_mean.copy_(0.4 * CORNERS)
    prior = pool.prior_mean[0], nn.functional.softplus(pool.prior_rho[0])
    fitted = pool(x)[0, 3:-1].view(2, 3, 2)
    both = panels(figure, "The prior", "After three steps")
    for axes, (means, variances) in zip(both, (prior, fitted), strict=True):
        axes.scatter(*x.T, s=6, color=GREY)
        for mean, variance, colour in zip(means, variances, COLOURS, strict=False):
            size = (4 * variance.sqrt()).tolist()
            axes.add_patch(Ellipse(mean.tolist(), *size, color=colour, alpha=0.35))
        plane(axes)


PICTURES = [same_mean, learned_quantiles, fspool, pswe, streaming_pswe, fsw]
PICTURES += [gated_attention, pma, sse, umbc, diffem]


@torch.no_grad()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "images")
    out = parser.parse_args(argv).out
    for draw in PICTURES:
        torch.manual_seed(0)
        with matplotlib.rc_context(STYLE):
            draw(figure := Figure((7, 2.8), layout="constrained"))
            name = draw.__name__.replace("_", "-")
            figure.savefig(out / f"{name}.png", dpi=150, metadata={"Software": None})


if __name__ == "__main__":
    main()
