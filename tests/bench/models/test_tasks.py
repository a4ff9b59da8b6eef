"""Losses and scores for each kind of label, against other libraries."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from pyg_setpool.bench.models.tasks import Binary, Classification, Regression


@pytest.fixture
def binary():
    """Three tasks with missing labels. The last has only positives, so no ROC-AUC."""
    y = (torch.rand(200, 3) < torch.tensor([0.5, 0.2, 1])).float()
    out = (2 * torch.randn(200, 3) + y).double()
    y[torch.rand(200, 3) < 0.3] = torch.nan
    return Binary(y.numpy(), ()), out, y, ~y.isnan()


def test_classification():
    out, y = 3 * torch.randn(500, 4).double(), torch.randint(4, (500,))
    scores = Classification(None, tuple("abcd")).scores(out, y)
    assert scores["accuracy"] == metrics.accuracy_score(y, out.argmax(1))
    assert scores["nll"] == pytest.approx(metrics.log_loss(y, out.softmax(1).numpy()))


def test_calibration_error_equals_torchmetrics(binary):
    oracle = pytest.importorskip("torchmetrics.functional.classification")
    y = torch.randint(4, (500,))
    out = (torch.randn(500, 4) + 1.5 * torch.eye(4)[y]).double()
    expected = oracle.multiclass_calibration_error(out.softmax(1), y, 4, n_bins=15).item()
    ours = Classification(None, tuple("abcd")).scores(out, y)["ece"]
    assert ours == pytest.approx(expected, abs=1e-6)

    task, out, y, known = binary
    expected = oracle.binary_calibration_error(out.sigmoid()[known], y[known].long(), n_bins=15)
    assert task.scores(out, y)["ece"] == pytest.approx(expected.item(), abs=1e-6)


def test_missing_labels_are_ignored(binary):
    task, out, y, known = binary
    areas = []
    for column, labels in zip(out.T[:2], y.T, strict=False):  # the fraction of pairs in order
        areas.append((column[labels == 1, None] > column[labels == 0]).double().mean())
    scores = task.scores(out, y)
    assert scores["rocauc"] == pytest.approx(np.mean(areas))
    assert scores["nll"] == pytest.approx(metrics.log_loss(y[known], out.sigmoid()[known].numpy()))
    (grad,) = torch.autograd.grad(task.loss(out.requires_grad_(), y), out)
    assert torch.equal(grad != 0, known)
    assert task.loss(out, torch.full_like(y, torch.nan)) == 0


def test_regression():
    out, y = torch.randn(50, 2).double(), torch.randn(50, 2) * torch.tensor([1, 100])
    scores = Regression(y.numpy(), ()).scores(out, y)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(y.double(), out))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(y.double(), out))
