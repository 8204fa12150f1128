from functools import cache

import pytest
import torch
import translator_stand_ins

from fairseq_divslt.backends.loading import load_backend
from fairseq_divslt.backends.options import TranslatorOptions


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """Returns the folder of a family's stand-in."""
    pytest.importorskip("transformers")
    return cache(lambda family: translator_stand_ins.save(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def opened(stand_in):
    """Returns a family's back end, greedy and with at most 12 tokens of output unless the options say otherwise."""

    @cache
    def open_family(family, **options):
        usual = {"beam": 1, "max_len_a": 0, "max_len_b": 12, **translator_stand_ins.OPTIONS[family]}
        backend = load_backend(TranslatorOptions(str(stand_in(family)), **usual | options))
        backend.to(torch.device("cpu"))
        return backend

    return open_family
