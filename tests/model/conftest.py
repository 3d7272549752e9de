import pytest

from tests.support.synthetic import TRANSFORMER_MODELS, create_tiny_network, write_synthetic_snapshot


@pytest.fixture(scope="session")
def synthetic_snapshot(tmp_path_factory):
    return write_synthetic_snapshot(tmp_path_factory.mktemp("synthetic"))


@pytest.fixture(params=["default", "paper"])
def network(request):
    return create_tiny_network(request.param)


@pytest.fixture(params=[*(("default", model) for model in TRANSFORMER_MODELS), ("paper", "mk-edg")], ids="-".join)
def generator(request):
    return create_tiny_network(*request.param)
