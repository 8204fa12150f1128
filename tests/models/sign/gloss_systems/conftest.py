import pytest
from joined_corpus import joined_corpus


@pytest.fixture(scope="session")
def both(tmp_path_factory):
    """Random features and poses."""
    return joined_corpus(tmp_path_factory.mktemp("features"))


@pytest.fixture(scope="session")
def filmed(tmp_path_factory):
    """Random video and poses."""
    return joined_corpus(tmp_path_factory.mktemp("video"), "video")
