"""Every patch, whatever it mends, takes the calls that the original takes."""

import inspect

import pytest
from fairseq.file_io import PathManager

import fairseq_divslt
from fairseq_divslt.compat import patching

pytestmark = pytest.mark.fairseq

fairseq_divslt.register()


@pytest.mark.parametrize(("home", "attribute", "original", "replacement"), patching.PATCHES)
def test_a_patch_takes_every_call_of_its_original(home, attribute, original, replacement, monkeypatch):
    """A spy with the replacement's signature stands in for it, and gets calls by position and by name."""
    signature = inspect.signature(original)
    assert inspect.signature(getattr(home, attribute), follow_wrapped=False) == signature

    def spy(*args, **kwargs):
        inspect.signature(replacement).bind(*args, **kwargs)
        return signature.bind(*args[1:], **kwargs).arguments

    owner = type("Owner", (), {"function": staticmethod(original)})
    monkeypatch.setattr(patching, "PATCHES", [])
    patching.replaces(owner, "function")(spy)
    parameters = [p for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    every = {p.name: object() for p in parameters}
    required = {p.name: every[p.name] for p in parameters if p.default is p.empty}
    assert owner.function(*every.values()) == owner.function(**every) == every
    for name in every:
        assert owner.function(**{**required, name: every[name]}) == {**required, name: every[name]}


def test_a_static_method_takes_its_arguments_by_name_and_stays_static(tmp_path):
    (tmp_path / "a").write_text("a")
    assert PathManager.copy(src_path=str(tmp_path / "a"), dst_path=str(tmp_path / "b"))
    assert PathManager().copy(str(tmp_path / "b"), dst_path=str(tmp_path / "c"), overwrite=True)
    assert (tmp_path / "c").read_text() == "a"
