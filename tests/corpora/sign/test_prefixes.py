from dataclasses import replace

import numpy as np
import pytest

from fairseq_divslt.corpora.sign.augmentation import choose_frames
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.corpora.sign.dataset import (
    InputLimits,
    SignDataset,
    SourceArrival,
    Training,
)
from fairseq_divslt.text.vocabulary import EOS, Vocabulary

SPEC = CorpusSpec("en", "features", True, Vocabulary.learn(["a b c d e f"], "words"), feature_size=1)
CLIP = Clip("clip", ["a b c d e f", "f e d"], gloss="A B C", length=12, features=np.arange(12.0)[:, None])
HALVES = SourceArrival(causal=True, block=2, prefix_share=0.5, whole_targets=False)


def items(clip=CLIP, spec=SPEC, arrival=HALVES, training=Training("grouped", True, 1)):  # noqa: B008
    dataset = SignDataset([clip] * 200, spec, InputLimits(8, 100, 20, arrival), training)
    return dataset, [dataset[index] for index in range(200)]


def prefix_texts(found):
    return {len(item.source): item.texts for item in found if not item.ended}


def test_a_prefix_is_whole_blocks_and_gets_its_share_of_each_reference():
    dataset, found = items()
    assert {length: "|".join(texts) for length, texts in prefix_texts(found).items()} == {
        2: "a|",
        4: "a b|f",
        6: "a b c|f",
        8: "a b c d|f e",
        10: "a b c d e|f e",
        12: "a b c d e f|f e d",
    }
    for item in found:
        ended = item.ended
        assert item.source.flatten().tolist() == list(range(12 if ended else len(item.source)))
        assert [target.tolist() for target in item.targets] == [[*SPEC.encode(text), EOS] for text in item.texts]
        assert item.gloss == ("A B C" if ended else "")
    assert 70 < sum(not item.ended for item in found) < 115
    assert dataset.collater(found)["net_input"]["ended"].tolist() == [item.ended for item in found]


def test_with_their_times_only_finished_signs_count():
    timed = replace(CLIP, rate=10, gloss_times=[[0, 0.2], [0.2, 0.9], [0.9, 1.2]])
    words = {length: len(texts[0].split()) for length, texts in prefix_texts(items(timed)[1]).items()}
    assert words == {2: 2, 4: 2, 6: 2, 8: 2, 10: 4, 12: 6}


def test_a_prefix_of_glosses_lacks_the_end_and_unspaced_text_is_cut_by_characters():
    spec = CorpusSpec("zh", "gloss", True, SPEC.vocabulary, Vocabulary.learn(["A B C"], "words"))
    _, found = items(replace(CLIP, references=["今天会下大雨"], length=3), spec, replace(HALVES, block=1))
    assert prefix_texts(found) == {1: ["今天"], 2: ["今天会下"], 3: ["今天会下大雨"]}
    assert all((item.source[-1] == EOS) == item.ended for item in found)


def test_whole_targets_and_no_prefix_outside_training():
    texts = prefix_texts(items(arrival=replace(HALVES, whole_targets=True))[1])
    assert list(texts.values()) == [CLIP.references] * 6
    assert not prefix_texts(items(training=None)[1])


@pytest.mark.parametrize("length", range(20))
def test_which_frames_are_kept_does_not_depend_on_the_length(length):
    assert choose_frames(length, 4, None, causal=True) == [
        frame for frame in (0, 1, 2, 3, 4, 6, 8, 12, 16) if frame < length
    ]
