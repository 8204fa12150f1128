import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("DIVSLT_CORPORA"):
        pytest.skip("needs real corpora: set DIVSLT_CORPORA (see docs/install.md)")
    return Path(os.environ["DIVSLT_CORPORA"]).resolve()
