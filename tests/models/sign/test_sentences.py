"""A sentence that arrives frame by frame is encoded as training and fairseq-generate encode it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gloss_systems import shaken
from joined_corpus import joined_corpus
from pose_corpus import POINTS, pose_corpus
from tiny import SMALL, Sign, sign_corpus

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.sign import SignBackend
from fairseq_divslt.corpora.sign.clips import read_features
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset
from fairseq_divslt.corpora.sign.file_frames import file_frames
from fairseq_divslt.corpora.sign.new_clips import ClipOpener, FrameReader
from fairseq_divslt.media.frames import Frame
from fairseq_divslt.media.poses.reading import read_signer
from fairseq_divslt.models.sign.sentences import start_sentence

SIZES = "--embed-dim 16 --ffn-embed-dim 32 --encoder-layers 2 --decoder-layers 1"
MODELS = {
    "causal features": ("features", "divslt_tiny", "--streaming --stream-context 3 --max-frames 12"),
    "blocks of poses": ("pose", "sign_graph", "--streaming --stream-block 3 --stream-context 2"),
    "causal video": ("video", "sign_transformer", "--streaming --cnn small --frame-size 8 --stream-context 0"),
    "blocks of glosses": ("gloss", "divslt_base", "--streaming --stream-block 2 --layernorm-embedding"),
    "prefixes of poses": ("pose", "divslt_tiny", "--prefix-share 0.5 --max-frames 20"),
    "plain video": ("video", "divslt_tiny", "--frame-size 8 --max-frames 5"),
    "plain glosses": ("gloss", "divslt_tiny", ""),
}


class Case:
    """A model with random weights, and a clip for it: as a row of a corpus, and as the frames that a stream gets."""

    def __init__(self, folder, kind, arch, flags):
        data = pose_corpus(folder, depth=True) if kind == "pose" else sign_corpus(folder, kind)
        sign, noise = Sign(data, flags, f"--arch {arch} {SIZES}"), np.random.default_rng(1)
        self.model, self.spec = sign.model.eval(), sign.task.spec
        for name, value in self.model.state_dict().items():
            if name.endswith(("bias", "running_mean", "norm.weight")):
                value += 0.1 * torch.randn_like(value)
        if kind == "gloss":
            self.frames = list("ABCDEABCD")
            self.clip = Clip("clip", [""], gloss=" ".join(self.frames), length=len(self.frames))
            return
        path = folder / "clip.npy"
        if kind == "video":
            path = Path(max(sign.dataset.clips, key=lambda clip: clip.length).path)
        elif kind == "pose":
            points = noise.normal(100, 20, (37, POINTS, 3))
            points[noise.random((37, POINTS)) < 0.2] = np.nan
            np.save(path, points)
        else:
            np.save(path, noise.normal(size=(37, 3)))
        opener = ClipOpener(self.spec, None)
        self.clip = replace(opener.check(path), references=[""])
        reader = FrameReader(self.spec, self.model.cfg.frame_size, opener)
        self.frames = [frame for raw in file_frames(path, self.spec) for frame in reader.push(raw)]

    def dataset(self):
        return SignDataset([self.clip], self.spec, self.model.input_limits, None)

    def stream(self, frames, piece, ends):
        sentence = start_sentence(self.model)
        for first in range(0, len(frames), piece):
            sentence.add(frames[first : first + piece])
            sentence.encoded()
        if ends:
            sentence.finish()
        return sentence


@pytest.fixture(scope="module", params=MODELS)
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("sentences"), *MODELS[request.param])


def states(encoded):
    return encoded["encoder_out"][0][:, 0].detach()


@pytest.mark.parametrize("piece", [1, 5, 100])
def test_a_finished_sentence_equals_one_pass_over_the_clip(case, piece):
    dataset = case.dataset()
    whole = states(case.model.encode(dataset.collater([dataset[0]])["net_input"]))
    sentence = case.stream(case.frames, piece, ends=True)
    torch.testing.assert_close(states(sentence.encoded()), whole, atol=2e-5, rtol=1e-4)
    assert len(sentence.state_times()) == len(whole)


@pytest.mark.parametrize("case", [name for name in MODELS if "plain" not in name], indirect=True)
def test_an_unfinished_sentence_equals_a_prefix_in_training_and_differs_from_a_finished_one(case):
    dataset, length = case.dataset(), 8 if case.spec.glosses else 12
    source = dataset._start_of(0, length, None)
    prefix = states(case.model.encoder(source[None], torch.tensor([len(source)]), ended=torch.tensor([False])))
    unfinished, finished = (states(case.stream(case.frames[:length], 1, ends).encoded()) for ends in (False, True))
    torch.testing.assert_close(unfinished, prefix, atol=2e-5, rtol=1e-4)
    assert len(finished) == len(unfinished) + 1


@pytest.mark.parametrize("case", [name for name in MODELS if "--streaming" in MODELS[name][2]], indirect=True)
def test_no_state_of_a_causal_encoder_depends_on_a_later_frame(case):
    dataset = case.dataset()
    whole = states(case.model.encode(dataset.collater([dataset[0]])["net_input"]))
    sentence, counts = start_sentence(case.model), [0]
    for frame in case.frames:
        sentence.add([frame])
        if encoded := sentence.encoded():
            counts.append(len(states(encoded)))
            torch.testing.assert_close(states(encoded), whole[: counts[-1]], atol=2e-5, rtol=1e-4)
    assert len(set(counts)) > 3 and counts[-1] >= len(whole) - case.model.cfg.stream_block - 1


@pytest.mark.parametrize("case", ["causal features"], indirect=True)
def test_a_state_is_timed_by_its_last_frame_and_late_frames_are_thinned(case):
    # The frames 0 to 11 are kept, then 12, 14, ... 22, and then 24, 28, 32 and 36. Four make a state.
    ends = [4, 8, 12, 19, 29, 37, 37]  # the last but one has two frames, and the last is the signal of the end
    assert case.stream(case.frames, 3, ends=True).state_times() == pytest.approx([end / 25 for end in ends])


@pytest.mark.parametrize("case", ["blocks of poses", "prefixes of poses"], indirect=True)
def test_frames_without_a_signer_give_no_encoding(case):
    empty = [replace(frame, values=frame.values * np.nan) for frame in case.frames]
    assert case.stream(empty, 20, ends=True).encoded() is None
    assert case.stream([], 1, ends=True).encoded() is None


def test_a_block_costs_the_same_wherever_it_stands(tmp_path):
    model = Sign(sign_corpus(tmp_path, "gloss"), "--streaming --stream-context 4 --max-frames 9", SMALL).model.eval()
    sentence, rows = start_sentence(model), []
    model.encoder.layers[0].self_attn.k_proj.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    for _ in range(50):
        sentence.add(["A"])
        sentence.encoded()
    assert rows == [1] * 50
    assert [kept.size(2) for kept in sentence._cache._keys_and_values] == [4]


def test_a_model_of_two_inputs_gets_the_same_frames_of_both(tmp_path):
    system = shaken(joined_corpus(tmp_path), max_frames=6)
    number, clip = max(enumerate(system.dataset.clips), key=lambda pair: pair[1].length)
    signer, sentence = read_signer(clip.poses, clip.poses.skeleton), start_sentence(system.model.eval())
    for time, (features, points) in enumerate(zip(read_features(clip), signer.points, strict=True)):
        sentence.add([Frame(time, time + 1, features, poses=Frame(time, time + 1, points, signer.skeleton))])
    sentence.finish()
    whole = system.model.encode(system.dataset.collater([system.dataset[number]])["net_input"])
    torch.testing.assert_close(states(sentence.encoded()), states(whole))
    assert clip.length > 6 and sentence.state_times()[-2:] == [clip.length, None]


@pytest.mark.parametrize("name", ["divslt", "gaslt", "nslt", "sign-transformer", "tspnet"])
def test_a_checkpoint_of_the_first_release_streams(name):
    released = Path(__file__).parents[2] / "released/1"
    sign = SignBackend(TranslatorOptions(str(released / f"{name}.pt")))
    cfg = sign.model.cfg
    if sign.spec.glosses:
        frames = sign.spec.glosses.symbols[4:7]
        clip = Clip("clip", [""], gloss=" ".join(frames), length=3)
    else:
        reader = FrameReader(sign.spec, cfg.frame_size, sign.opener)
        frames = [frame for raw in file_frames(released / "clip", sign.spec) for frame in reader.push(raw)]
        clip = replace(sign.opener.check(released / "clip"), references=[""])
    dataset = SignDataset([clip], sign.spec, InputLimits(cfg.frame_size, cfg.max_frames, 9), None)
    whole = sign.model.encode(dataset.collater([dataset[0]])["net_input"])
    units = [Unit(one) if sign.spec.glosses else Unit("", value=one) for one in frames]
    torch.testing.assert_close(states(sign.open_source().prefix(units, True).encoded), states(whole))
    assert sign.open_source().prefix(units[:1], False) and sign.longest_clip is None
