import pytest
from speech_stand_ins import Loudness, speak

from fairseq_divslt.simul.sentences import voice


@pytest.fixture
def by_loudness(monkeypatch, tmp_path):
    monkeypatch.setattr(voice, "_silero", Loudness)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def spoken(built_once):
    return built_once("spoken", speak)
