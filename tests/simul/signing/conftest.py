import pytest
from signing_models import SigningModels


@pytest.fixture(scope="session")
def signing(tmp_path_factory):
    return SigningModels(tmp_path_factory.mktemp("signing"))
