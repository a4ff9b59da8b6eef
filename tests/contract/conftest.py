import pytest

from tests.contract.operators import OPERATORS


@pytest.fixture(params=list(OPERATORS))
def name(request):
    return request.param


@pytest.fixture
def operator(name, backend):
    return OPERATORS[name]


@pytest.fixture
def pool(operator):
    return operator.build()
