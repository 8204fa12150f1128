from dataclasses import replace

import pytest
from fairseq import options
from tiny import Sign, sign_corpus

from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset
from fairseq_divslt.errors import UserError

pytestmark = pytest.mark.fairseq


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("dataset"), clips=(30, 1, 1))


def targets(sign, epoch):
    """For each item, the references that it trains on."""
    sign.dataset.set_epoch(epoch)
    decode = sign.task.spec.vocabulary.decode
    return [list(map(decode, sign.batch([i])["references"].tolist())) for i in range(len(sign.dataset))]


def test_each_strategy_trains_on_its_references(data):
    signs = {name: Sign(data, f"--reference-strategy {name}") for name in ("grouped", "pairs", "first", "sample_one")}
    references = [clip.references for clip in signs["first"].task.corpus.clips("train")]
    assert targets(signs["grouped"], 1) == references
    assert targets(signs["pairs"], 1) == [[text] for texts in references for text in texts]
    assert targets(signs["first"], 1) == signs["first"].batch()["reference_texts"] == [t[:1] for t in references]

    epochs = [targets(signs["sample_one"], epoch) for epoch in range(1, 25)]
    assert [{text for (text,) in draws} for draws in zip(*epochs, strict=True)] == list(map(set, references))
    assert targets(signs["sample_one"], 3) == epochs[2]


@pytest.mark.parametrize("frames", [5, 20, 64])
def test_batches_are_limited_by_frames_and_hold_every_item_once(data, frames):
    sign = Sign(data, "--reference-strategy pairs")
    batches = sign.task.get_batch_iterator(sign.dataset, frames, required_batch_size_multiple=8).next_epoch_itr()
    seen = []
    for batch in batches:
        clips, length = batch["net_input"]["src_tokens"].shape[:2]
        assert clips * length <= frames or clips == 1
        seen += batch["id"].tolist()
    assert sorted(seen) == list(range(60))


def test_long_clips_are_subsampled(data):
    assert Sign(data, "--max-frames 6").batch()["net_input"]["src_lengths"].max() == 6


def test_a_reference_that_is_too_long_is_named(data):
    with pytest.raises(UserError, match=r"train.jsonl, row \d+: a reference has 6 tokens"):
        Sign(data, "--max-target-positions 5")


@pytest.mark.parametrize(("flags", "batches"), [("", 2), ("--max-tokens 12000", 1), ("--batch-size 24", 1)])
def test_fairseq_generate_makes_small_batches_of_video_unless_it_is_told_a_size(tmp_path, flags, batches):
    task = Sign(sign_corpus(tmp_path, "video", (1, 1, 1))).task
    data = SignDataset(
        [replace(task.corpus.clips("test")[0], length=100)] * 24, task.spec, InputLimits(8, 300, 9), None
    )
    args = options.parse_args_and_arch(
        options.get_generation_parser(), f"data --task diverse_sign_translation {flags}".split()
    )
    assert len(task.get_batch_iterator(data, args.max_tokens, args.batch_size)) == batches
