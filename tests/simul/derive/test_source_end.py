"""A prefix-aligned model of unpunctuated text is told whether its source has ended."""

import json

import pytest
import torch
from fairseq.data.data_utils import load_indexed_dataset
from simul_runs import ready_backend

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.compat.checkpoints import CARRIED_FILES
from fairseq_divslt.simul.derive.folders import prepare_prefixes
from fairseq_divslt.tasks.translation_vocabulary import record_vocabulary
from fairseq_divslt.text.vocabulary import BOS, EOS


def prefix_bin(folder, translator, out, stop, mark=None):
    """Three pairs, and one prefix of one of them."""
    pair = [out.with_suffix(".en"), out.with_suffix(".xx")]
    for path, ending in zip(pair, (stop, "."), strict=True):
        lines = (folder / f"test{path.suffix}").read_text().splitlines()[:3]
        path.write_text("".join(f"{line.rstrip('.')}{ending}\n" for line in lines))
    prepare_prefixes(translator, {"train": pair}, 1, 1, out, mark)
    return out


@pytest.mark.parametrize(
    ("stop", "mark", "end"), [("", None, BOS), ('?"', None, EOS), (".", True, BOS), ("", False, EOS)]
)
def test_prefixes_are_marked_where_no_stop_tells_them_from_sentences(folder, translator, tmp_path, stop, mark, end):
    data = prefix_bin(folder, translator, tmp_path / "bin", stop, mark)
    assert [int(source[-1]) for source in load_indexed_dataset(str(data / "train.en-xx.en"))] == [EOS, EOS, EOS, end]
    (manifest,) = data.glob("*.json")
    assert json.loads(manifest.read_text())["version"] == (2 if end == BOS else 1)


def test_a_model_reads_a_prefix_as_it_was_trained_to_whichever_data_bin_is_named(folder, translator, tmp_path):
    state = torch.load(folder / "mt/checkpoint_last.pt", weights_only=False)
    data = prefix_bin(folder, translator, tmp_path / "bin", "")
    state["task_state"][CARRIED_FILES] = record_vocabulary(data, "en", "xx")  # as fine-tuning on it would leave
    torch.save(state, tmp_path / "aligned.pt")
    aligned, source = ready_backend(tmp_path / "aligned.pt", data=folder / "bin"), TextPrefix.of_words(["the", "dog"])
    inputs = [
        backend._plan(Request(source, final=f)).source for backend in (aligned, translator) for f in (False, True)
    ]
    whole = translator.source_tokens("the dog")
    assert inputs == [(*whole[:-1], BOS), whole, whole, whole]
