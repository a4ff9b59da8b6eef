import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_setpool.ops.normalize import normalize_rows


def test_values_and_gradient_are_torchs_also_in_a_row_of_zeros():
    matrix, upstream = torch.randn(2, 4, 3, dtype=torch.float64)
    matrix[1] = 0
    matrix.requires_grad_()
    found, expected = normalize_rows(matrix), F.normalize(matrix)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(out, matrix, upstream) for out in (found, expected)))


def test_every_kind_of_derivative():
    matrix = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    assert gradcheck(normalize_rows, matrix, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(normalize_rows, matrix)
