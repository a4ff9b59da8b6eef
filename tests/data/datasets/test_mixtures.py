import pytest
import torch
from scipy import stats

from pyg_setpool.data.datasets.mixtures import STREAMS, sample_tasks, stream
from tests.data.media import seeded


def test_tasks_have_the_papers_distributions():
    x, labels, truth = sample_tasks(500, 200, seeded())
    index = torch.arange(500)[:, None], labels
    for values, expected in [
        (truth.weights[:, 0], stats.beta(1, 3)),
        (truth.means, stats.uniform(-4, 8)),
        (truth.variances, stats.uniform(0.3, 0.3)),
        ((x - truth.means[index]) / truth.variances[index].sqrt(), stats.norm()),
    ]:
        assert stats.kstest(values.flatten(), expected.cdf).pvalue > 0.001
    assert ((labels == 2).float().mean(1) - truth.weights[:, 2]).abs().max() < 0.15
    assert torch.equal(x, sample_tasks(500, 200, seeded()).x)


def test_log_likelihood():
    x, _, truth = sample_tasks(2, 30, seeded(), components=3)
    density = sum(
        float(weight) * stats.multivariate_normal(mean, variance.diag()).pdf(x[1])
        for weight, mean, variance in zip(*(field[1] for field in truth), strict=True)
    )
    assert truth.log_likelihood(x)[1] == pytest.approx(torch.tensor(density).log().mean())


def test_streams_partition_a_set():
    labels = torch.tensor([0] * 6 + [1] * 3 + [3])[torch.randperm(10)]
    chunks = {kind: stream(labels, kind, seeded()) for kind in STREAMS}
    for indices in chunks.values():
        assert sorted(torch.cat(indices).tolist()) == list(range(10))
    classes = {kind: [sorted(labels[c].tolist()) for c in chunks[kind]] for kind in STREAMS}
    assert list(map(len, classes["point"])) == [1] * 10
    assert list(map(len, classes["chunk"])) == [8, 2]
    assert classes["class"] == [[0] * 6, [1] * 3, [3]]
    assert classes["one-each"] == [[0, 1, 3], [0, 1], [0, 1], [0], [0], [0]]
