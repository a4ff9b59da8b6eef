import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from pyg_setpool.bench.kinds.clustering.chunks import chunk_index, pool_in_chunks
from pyg_setpool.bench.kinds.clustering.model import Clusterer
from pyg_setpool.bench.kinds.clustering.scores import adjusted_rand_index, score_tasks
from pyg_setpool.bench.kinds.clustering.sources import Scaling
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets.mixtures import STREAMS, sample_tasks, stream
from tests.data.media import seeded

TRANSFORMER = "set-transformer(seed_points=4)"
TASKS = sample_tasks(3, 19, seeded())


def clusterer(pool, centre=0.0, scale=1.0, samples=3):
    torch.manual_seed(0)
    settings = Settings(pool=pool, hidden=8, layers=2, points=19, samples=samples)
    return Clusterer(settings, Scaling(torch.full((2,), centre), torch.full((2,), scale)), 4).eval()


@pytest.mark.parametrize("size", [1, 2, 5, 40])
def test_ari_is_scikit_learns(size):
    a, b = (torch.randint(k, (30, size), generator=seeded(k)) for k in (3, 4))
    a[:2], b[1:3], b[3] = 0, 2, a[3]
    expected = [adjusted_rand_score(*pair) for pair in zip(a, b, strict=True)]
    assert adjusted_rand_index(a, b).tolist() == pytest.approx(expected)


def test_scores_are_those_of_the_densities():
    x, labels, (weights, means, variances) = TASKS
    normal = stats.norm(means[1], variances[1].sqrt())
    joint = weights[1].numpy() * normal.pdf(x[1, :, None]).prod(2)
    fit = np.log(joint.sum(1)).mean()
    scores = score_tasks(TASKS.truth, TASKS, "nll") | score_tasks(TASKS.truth, TASKS, "other")
    ari = adjusted_rand_score(labels[1], joint.argmax(1))
    assert [float(values[1]) for values in scores.values()] == pytest.approx([-fit, ari, fit])


@pytest.mark.parametrize(
    "pool",
    [
        *("mean", "sum", "max", "deepsets", "deepsets(reduce=max)", "sse", "pma"),
        *("multi", "gated(heads=2)"),
        f"umbc(slots=4,encoder={TRANSFORMER})",
        "umbc(slots=8,dropout=0.5,encoder=diffem)",
    ],
)
@torch.no_grad()
def test_a_consistent_model_gives_one_mixture_under_every_stream(pool):
    model = clusterer(pool)
    for kind in STREAMS:
        streamed = model(TASKS.x, chunk_index(TASKS.labels, kind, seeded()))
        torch.testing.assert_close(streamed, model(TASKS.x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize("name", [TRANSFORMER, "diffem"])
@torch.no_grad()
def test_any_other_pool_gives_the_mean_of_its_pooled_chunks(name, kind):
    torch.manual_seed(0)
    pool, x, generator = make_pool(name, 8, 19)[0].eval(), torch.randn(3, 19, 8), seeded()
    found = pool_in_chunks(pool, x, chunk_index(TASKS.labels, kind, seeded()))
    for task, labels in enumerate(TASKS.labels):
        chunks = [x[task, rows] for rows in stream(labels, kind, generator)]
        if name == TRANSFORMER:
            seeds = sum(pool.pma(pool.encoders[0](chunk[None])) for chunk in chunks)
            expected = pool.decoders[0](seeds / len(chunks))
        else:
            expected = sum(map(pool, chunks)) / len(chunks)
        torch.testing.assert_close(found[task], expected.flatten(), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_mixtures_are_in_the_units_of_the_data():
    plain, moved = clusterer("mean")(TASKS.x), clusterer("mean", 5.0, 3.0)(5 + 3 * TASKS.x)
    expected = plain.weights, 5 + 3 * plain.means, 9 * plain.variances
    torch.testing.assert_close(tuple(moved), expected)
    torch.testing.assert_close(plain.weights.sum(1), torch.ones(3))


@torch.no_grad()
def test_each_seed_gives_one_component():
    model = clusterer(TRANSFORMER)
    before = model(TASKS.x)
    model.pool.pma.seed.copy_(model.pool.pma.seed.flip(1))
    torch.testing.assert_close(tuple(model(TASKS.x)), tuple(part.flip(1) for part in before))


@torch.no_grad()
def test_slot_dropout_is_sampled_in_the_test():
    pooled = clusterer("umbc(slots=16,dropout=0.5)", samples=5).pooled(TASKS.x)
    assert len(pooled.unique(dim=0)) == 5
