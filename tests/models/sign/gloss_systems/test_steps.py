"""The three steps of training, and recognition, through the commands that users run."""

import json
import re
import shutil

import pytest
import torch
from gloss_systems import SMALLEST, System, shaken
from support import QUIET, SIGN
from tiny import Sign

from fairseq_divslt.compat.checkpoints import load_state
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.ctc import recognise
from fairseq_divslt.translation import SignTranslator

MODEL = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SMALLEST.items())
RECOGNISE = "--step sign_to_gloss --criterion gloss_recognition"
STAGE_1 = "--criterion multi_ref_cross_entropy"


@pytest.fixture(scope="module")
def steps(run, both, tmp_path_factory):
    """A folder with a checkpoint of each step. The last is `two_stream`, with one update of plain SGD."""
    folder = tmp_path_factory.mktemp("steps")
    for name, flags in {
        "recogniser": f"--arch mmtlb_tiny --inputs pose {RECOGNISE}",
        "translator": f"--arch mmtlb_tiny --step gloss_to_text {STAGE_1} --disable-validation",
        "joint": f"--arch two_stream_tiny {STAGE_1} --text-lr-scale 0 --valid-beam 1 --valid-beam-groups 1 "
        "--start-from recogniser/checkpoint_best.pt:translator/checkpoint_last.pt --freeze-pose-blocks 1",
    }.items():
        run(
            f"fairseq-train {both} {SIGN} {QUIET} {MODEL} {flags} --optimizer sgd --lr 0.01 --batch-size 8 "
            f"--max-epoch 1 --no-epoch-checkpoints --save-dir {name}",
            cwd=folder,
        )
    return folder


def test_the_joint_step_starts_from_both_earlier_ones(steps):
    recogniser, translator, joint = (
        load_state(steps / name / "checkpoint_last.pt") for name in ("recogniser", "translator", "joint")
    )
    assert recogniser["cfg"].checkpoint.best_checkpoint_metric == "gloss_wer"
    assert not recogniser["cfg"].checkpoint.maximize_best_checkpoint_metric
    assert not [key for key in recogniser["model"] if "texts" in key or "decoder" in key]

    def same(key, earlier, earlier_key=None):
        return torch.equal(joint["model"][key], earlier["model"][earlier_key or key])

    assert same("encoder.recogniser.streams.pose.blocks.0.convolution.weight", recogniser)  # frozen
    assert not same("encoder.recogniser.streams.pose.blocks.1.convolution.weight", recogniser)
    text = [key for key in translator["model"] if ".gloss." in key and "gloss_embedding" not in key]
    assert len(text) > 20
    for head in ("features", "pose", "joint"):  # at a rate of 0, each is still the translator of glosses
        assert all(same(key.replace(".gloss.", f".{head}."), translator, key) for key in text)


def test_a_checkpoint_that_does_not_belong_is_refused(steps, both, tmp_path):
    recogniser, joint = (steps / name / "checkpoint_best.pt" for name in ("recogniser", "joint"))
    shutil.copytree(both, tmp_path / "other")
    rows = tmp_path / "other/train.jsonl"
    rows.write_text(rows.read_text().replace('"gloss": "', '"gloss": "NEW '))
    for data, options, message in [
        (both, {"start_from": f"{recogniser}:{joint}"}, "both .* have encoder.recogniser.streams.pose"),
        (both, {"start_from": str(recogniser), "head_dim": 4}, "same model flags"),
        (both, {"start_from": str(recogniser), "inputs": "features"}, "has no part of this model"),
        (both, {"start_from": str(recogniser), "temporal_blocks": 2}, "--temporal-blocks 1"),
        (both, {"start_from": str(joint), "decoder_layers": 0}, "layers.0.* does not fit"),
        (both, {"start_from": str(tmp_path / "deleted.pt")}, "leave --start-from out"),
        (tmp_path / "other", {"start_from": str(recogniser)}, "other glosses"),
    ]:
        with pytest.raises(UserError, match=message):
            System(data, **(SMALLEST | options))
    with pytest.raises(UserError, match="name it with --start-from"):
        System(both, **SMALLEST).model.load_state_dict(load_state(recogniser)["model"])


def test_the_parts_that_a_smaller_model_leaves_out_are_named(steps, both, caplog):
    System(both, **SMALLEST, start_from=str(steps / "joint/checkpoint_best.pt"), translators="joint")
    assert re.search(r"also has .*decoder\.members\.pose.*which this model lacks", caplog.text)


def test_a_split_without_glosses_has_no_error_rate_and_cannot_judge_a_recogniser(both, tmp_path):
    shutil.copytree(both, tmp_path / "data")
    rows = tmp_path / "data/valid.jsonl"
    rows.write_text(re.sub(r'"gloss": "[^"]*"', '"gloss": ""', rows.read_text()))
    with pytest.raises(UserError, match="the valid split has none"):
        Sign(tmp_path / "data", RECOGNISE, f"--arch mmtlb_tiny {MODEL}").task.load_dataset("valid")
    for data, counts_errors in [(both, True), (tmp_path / "data", False)]:
        system = shaken(data, "mmtlb_tiny")
        system.task.load_dataset("valid")
        valid = system.task.dataset("valid")
        _, _, log = system.task.valid_step(valid.collater([valid[0]]), system.model, system.criterion)
        assert any("gloss" in key for key in log) == counts_errors


def test_generate_score_and_translate_agree_on_the_glosses_and_their_times(run, steps, both, tmp_path):
    run(f"fairseq-generate {both} {SIGN} {QUIET} --path joint/checkpoint_best.pt --recognise --results-path .", steps)
    lines = dict(line.split("\t", 1) for line in (steps / "generate-test.txt").read_text().splitlines() if "\t" in line)
    clips = Corpus(both).clips("test")
    assert [lines[f"T-{number}"] for number in range(len(clips))] == [clip.gloss for clip in clips]
    scores = json.loads(run(f"divslt score --glosses --generated generate-test.txt --data {both} --json", steps).stdout)
    assert scores["glosses"] == sum(len(clip.gloss.split()) for clip in clips)

    translator, clip = SignTranslator(steps / "joint/checkpoint_best.pt"), tmp_path / "clip.npy"
    shutil.copy(clips[0].path, clip)
    with pytest.raises(UserError, match=r"also reads poses.*clip\.poses\.npy"):
        translator.recognise([clip])
    shutil.copy(clips[0].poses.path, tmp_path / "clip.poses.npy")
    (found,) = translator.recognise([clip])
    assert found
    assert " ".join(one.gloss for one in found) == lines["D-0"].split("\t")[1]
    assert " ".join(f"{one.start:.3f}-{one.end:.3f}" for one in found) == lines["A-0"]
    assert len(translator.translate([clip], top=2)[0]) == 2
    shutil.copy(
        next(other.poses.path for other in clips if other.length != clips[0].length), tmp_path / "clip.poses.npy"
    )
    with pytest.raises(UserError, match=rf"has {clips[0].length} frames, and"):
        translator.translate([clip])


def test_a_gloss_has_the_times_of_the_frames_behind_its_steps(both, monkeypatch):
    system = shaken(both, "mmtlb_tiny", max_frames=7)
    batch, (first, second) = system.batch([0]), system.model.ctc.glosses.symbols[4:6]
    path = torch.nn.functional.one_hot(torch.tensor([[4, 4, 0, 5]])).float().log_softmax(2)
    monkeypatch.setattr(system.model, "gloss_log_probs", lambda encoded: path)
    for length, expected in {7: [(0, 4), (6, 7)], 13: [(0, 8), (12, 13)]}.items():  # of 13, every second is read
        (found,) = recognise([system.model], {**batch, "clip_lengths": [length]})
        assert [one.gloss for one in found] == [first, second]
        assert [(round(25 * one.start), round(25 * one.end)) for one in found] == expected
        (found,) = recognise([system.model], {**batch, "clip_lengths": [length]}, rate=10)
        assert [(round(10 * one.start), round(10 * one.end)) for one in found] == expected
