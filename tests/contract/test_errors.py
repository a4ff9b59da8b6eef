"""Bad input raises, and says what was expected, what was passed and what to do."""

import subprocess
import sys

import pytest
import torch

from pyg_setpool import use_backend
from tests.contract.operators import (
    CHANNELS,
    KERNEL_PLACES,
    OPERATORS,
    PLACES,
    POOLS,
)
from tests.helpers import ROOT

X = torch.zeros(4, CHANNELS, dtype=torch.float64)
T = torch.tensor
INDEX = T([0, 0, 1, 1])

BAD = {
    "width": ({"x": X[:, :3]}, ValueError, "4 channels.*got 3.*Build"),
    "integer x": ({"x": X.long()}, TypeError, r"floating.*int64.*x\.float\(\)"),
    "complex x": ({"x": X.cfloat()}, TypeError, "floating.*complex64"),
    "sparse x": ({"x": X.to_sparse(), "index": INDEX}, TypeError, "dense.*sparse.*to_dense"),
    "channel axis": ({"dim": -1}, ValueError, "before the last.*dim=-1.*dim=-2"),
    "short index": ({"index": T([0, 1])}, ValueError, "4 elements.*got 2.*Check"),
    "long index": ({"index": T([0] * 5)}, ValueError, "4 elements.*got 5.*Check"),
    "float index": ({"index": INDEX.float()}, TypeError, r"integer.*float32.*long\(\)"),
    "bool index": ({"index": INDEX.bool()}, TypeError, "integer.*bool"),
    "list index": ({"index": [0, 0, 1, 1], "dim_size": 2}, TypeError, "tensor, got list"),
    "matrix index": ({"index": INDEX[:, None]}, ValueError, r"one-dim.*\[4, 1\].*Flatten"),
    "mask as index": ({"index": T([[True, False]] * 2), "dim_size": 2}, ValueError, "pool_dense"),
    "negative index": ({"index": T([0, -1, 1, 1])}, ValueError, "at least 0.*from -1.*Number"),
    "sorted negative": ({"index": T([-1, 0, 1, 1])}, ValueError, "at least 0.*from -1"),
    "all negative": ({"index": T([-3] * 4)}, ValueError, "at least 0.*Number"),
    "index beyond": ({"index": T([0, 9, 1, 1]), "dim_size": 2}, ValueError, "to 9.*dim_size=2"),
    "no sets": ({"index": INDEX, "dim_size": 0}, ValueError, "below 'dim_size'"),
    "float dim_size": ({"index": INDEX, "dim_size": 2.5}, TypeError, "integer.*2.5"),
    "ptr falls": ({"ptr": T([0, 3, 2, 4])}, ValueError, "never fall.*3, 2.*running total"),
    "ptr ends early": ({"ptr": T([0, 2, 3])}, ValueError, "for 4 elements"),
    "ptr ends late": ({"ptr": T([0, 2, 5])}, ValueError, "for 4 elements"),
    "ptr starts late": ({"ptr": T([1, 2, 4])}, ValueError, "from 0"),
    "empty ptr": ({"ptr": INDEX[:0]}, ValueError, "Expected"),
    "float ptr": ({"ptr": T([0.0, 4.0])}, TypeError, "integer 'ptr'"),
    "ptr against dim_size": ({"ptr": T([0, 4]), "dim_size": 2}, ValueError, "dim_size"),
    "ptr against index": ({"index": INDEX, "ptr": T([0, 1, 4])}, ValueError, "same sets.*Pass"),
    "index elsewhere": ({"index": INDEX.to("meta"), "dim_size": 2}, ValueError, "cpu.*meta.*Move"),
    "ptr elsewhere": ({"ptr": T([0, 4], device="meta")}, ValueError, "cpu.*meta.*Move"),
}
# The errors that can be detected only from the values of index or ptr.
ASSERTED = {
    *("negative index", "sorted negative", "index beyond", "no sets"),
    *("ptr falls", "ptr ends early", "ptr ends late", "ptr starts late", "ptr against index"),
}


@pytest.mark.parametrize("fault", list(BAD))
@pytest.mark.slow_except(name=POOLS, place=KERNEL_PLACES)
def test_bad_input(pool, place, fault):
    if place.device != "cpu" and fault in ASSERTED:
        pytest.skip("a device-side assertion, which ends the process's use of CUDA")
    arguments, error, message = BAD[fault]
    with pytest.raises(error, match=message.replace("cpu", place.device)):
        pool(**_moved({"x": X, **arguments}, place.device))


def _moved(arguments, device):
    return {k: v.to(device) if getattr(v, "is_cpu", False) else v for k, v in arguments.items()}


def call_on_cuda(fault, backend):
    with use_backend(backend):
        OPERATORS["fspool"].build().cuda()(**_moved({"x": X, **BAD[fault][0]}, "cuda"))
    torch.cuda.synchronize()


@pytest.mark.gpu
@pytest.mark.parametrize("backend", [p.backend for p in PLACES.values() if p.device == "cuda"])
@pytest.mark.parametrize("fault", ["negative index", "ptr falls", "ptr against index"])
def test_device_side_assertions(fault, backend):
    program = f"from {__name__} import call_on_cuda; call_on_cuda({fault!r}, {backend!r})"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0
    assert "device-side assert" in done.stderr


def test_operator_on_another_device(pool):
    with pytest.raises(ValueError, match=r"meta, got cpu.*Move"):
        pool.to("meta")(X)


@pytest.mark.parametrize("channels", [0, -2, 2.0, "4", None, True])
def test_bad_width(name, channels):
    with pytest.raises((ValueError, TypeError), match="positive integer"):
        type(OPERATORS[name].make(CHANNELS))(channels)


def test_a_class_that_is_called_like_a_function():
    with pytest.raises(TypeError, match="positive integer"):
        POOLS["learned_quantile"](X, INDEX)


@pytest.mark.filterwarnings("ignore")
def test_tracing_raises_rather_than_freezing_the_sets(pool):
    with pytest.raises(RuntimeError, match=r"jit\.trace"):
        torch.jit.trace(lambda x: pool(x, INDEX, dim_size=2), X)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_raises(pool):
    with pytest.raises(Exception, match=r"\w"):
        torch.jit.script(pool)


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize(("channels", "width"), [(4, 4), (4, 3), (-1, 3)])
def test_a_feature_map_is_refused(name, channels, width):
    with pytest.raises(ValueError, match=rf"\[2, 4, 3, {width}\].*GlobalPool2d.*dim=2"):
        OPERATORS[name].make(channels)(torch.ones(2, 4, 3, width))


def test_four_axes_that_are_not_a_feature_map(name):
    pool, x = OPERATORS[name].build(), torch.randn(2, 4, 3, 4).double()
    expected = pool(x.flatten(0, 1)).unflatten(0, (2, 4))
    torch.testing.assert_close(pool(x, dim=2), expected)
    torch.testing.assert_close(pool(x, ptr=torch.tensor([0, 3])), expected)
    torch.testing.assert_close(pool(x, torch.zeros(3).long(), dim_size=2)[:, :, :1], expected)
    torch.testing.assert_close(pool(x[:, :3]), expected[:, :3])
