import contextlib

import pytest
import torch

from pyg_setpool import use_backend
from tests.contract.operators import OPERATORS, PLACES


@pytest.fixture(params=list(PLACES))
def place(request):
    return PLACES[request.param]


@pytest.fixture
def backend(place):
    """Also makes the place's device the default, so that the tests need not name it."""
    device = contextlib.nullcontext() if place.device == "cpu" else torch.device(place.device)
    with device, use_backend(place.backend):
        yield place.backend


@pytest.fixture
def repeatable(place):
    """CUDA adds in any order unless it is told not to."""
    torch.use_deterministic_algorithms(place.device != "cpu")
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=list(OPERATORS))
def name(request):
    return request.param


@pytest.fixture
def operator(name, backend):
    return OPERATORS[name]


@pytest.fixture
def pool(operator):
    return operator.build()
