"""Whisper, Silero and Piper themselves."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import torch
from sacrebleu import corpus_bleu
from simul_runs import instances
from speech_stand_ins import SENTENCES, VOICE

from fairseq_divslt.backends.base import Continuation, Request
from fairseq_divslt.backends.sound import repeated_phrases
from fairseq_divslt.cli import main
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.audio import Sound, Voiced
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import Event, written
from fairseq_divslt.simul.outputs.voice import Speaker
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.text.normalise import normalise

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")

TINY, LOADER = "openai/whisper-tiny", ModelLoader("cpu")


@pytest.fixture(scope="module")
def whisper():
    return LOADER.backend({"mt_checkpoint": TINY})


def heard(backend, path):
    return backend.open_source().prefix(list(SoundSource(path, "").loaded()), True)


def test_whole_clips_give_the_tokens_of_generate_with_the_language_detected(whisper, corpora):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    for clip, task in (("dubbing/3.opus", "translate"), ("libri-trans/1184-86741-0127.opus", "transcribe")):
        sound = heard(whisper, corpora / clip)
        features = transformers.WhisperFeatureExtractor()(sound.samples, sampling_rate=16000).input_features
        expected = model.generate(torch.tensor(np.array(features)), task=task)[0].tolist()
        (found,) = whisper.extend([Request(sound, final=True, uncut=True)])
        assert list(found.tokens) == [token for token in expected if token < 50257] and len(expected) > 10


@pytest.mark.parametrize(
    "policy",
    [
        {"segmenter": "local-agreement", "chunk_ms": 480},
        {"lag_ms": 400},
        {"wait_k": 5, "chunk_ms": 960, "segmenter": "fixed"},
    ],
)
def test_a_talk_is_written_while_it_is_spoken(spoken, policy):
    whisper = LOADER.backend({"mt_checkpoint": TINY, "mt_source_lang": "en"})
    policy = policy | {"commit_rule": "wait-k"} if "wait_k" in policy else policy
    events = list(Stream(whisper, LOADER.policy(policy, whisper)).run(SoundSource(spoken / "talk.wav", "")))
    assert normalise(written(events)) == normalise(" ".join(SENTENCES))
    assert [bool(event.ending) for event in events if event.text].count(False) >= 2
    assert sum(bool(event.ending) for event in events) == 2


def test_a_window_that_makes_it_repeat_itself_gives_way_to_the_full_one(whisper, spoken):
    sound = heard(whisper, spoken / "1.wav")
    request = Request(replace(sound, states=8 * len(sound.slices)), final=True)
    assert repeated_phrases(whisper._run([whisper._plan(request)], 1, True)[request][0].tokens, 0)
    assert normalise(whisper.text(whisper.extend([request])[0].tokens)) == normalise(SENTENCES[1])


def test_silence_noise_and_tones_give_no_word(whisper):
    random, times = np.random.default_rng(0), np.arange(16000 * 20) / 16000
    tune = np.sin(2 * np.pi * np.repeat(220 * 2 ** (random.integers(24, size=80) / 12), 4000) * times)
    sound = np.concatenate([0 * times, random.normal(0, 0.1, len(times)), 0.3 * tune])
    assert list(Stream(whisper, LOADER.policy({}, whisper)).push(Sound(sound, 16000), last=True)) == []


def test_terms_set_the_spelling_and_other_targets_are_refused(spoken, tmp_path):
    (tmp_path / "terms").write_text("Kinder = Children\n\nGarten\tGarden\n")
    backend = LOADER.backend({"mt_checkpoint": TINY, "terms": tmp_path / "terms"})
    assert backend.text(backend._start(None)) == "Children, Garden."
    (found,) = backend.extend([Request(heard(backend, spoken / "0.wav"), final=True)])
    assert normalise(backend.text(found.tokens)) == normalise(SENTENCES[0])
    with pytest.raises(UserError, match="only into English"):
        LOADER.backend({"mt_checkpoint": TINY, "mt_target_lang": "de"})


def test_the_voice_never_speaks_early_nor_over_itself_and_hurries_when_it_is_behind(whisper):
    speaker = Speaker(VOICE, whisper)
    assert speaker.add(Event("We", 0, 0, 500, 0, 0)) is None
    sounds = [speaker.add(Event(f" {SENTENCES[1] * 2}", 0, 0, 1000, 0, 0, Ending.FOUND)) for _ in range(2)]
    assert sounds[0].start == 1
    for first, second in pairwise(sounds):
        assert second.start == pytest.approx(first.start + len(first.samples) / speaker.rate)
        assert len(second.samples) < 0.95 * len(first.samples)


def test_simuleval_sends_sound_and_gets_text_or_speech(run, spoken, tmp_path, capsys):
    files = f"--source {spoken}/clips.txt --target {spoken}/clips.en --mt-checkpoint {TINY}"
    agent = f"simuleval --agent-class fairseq_divslt.simul.ChunkAgent {files} --source-type speech"
    run(f"{agent} --source-segment-size 320 --output text --computation-aware", tmp_path)
    assert [one["prediction"] for one in instances(tmp_path / "text")] == SENTENCES
    assert main(f"simul score {tmp_path}/text {files} --json".split()) == 0
    ours, (names, values) = json.loads(capsys.readouterr().out), (tmp_path / "text/scores.tsv").read_text().splitlines()
    theirs = dict(zip(names.split(), map(float, values.split()), strict=True))
    assert (
        1000 * ours["results"][0]["laal"] == pytest.approx(theirs["LAAL"], abs=1) and theirs["LAAL_CA"] > theirs["LAAL"]
    )

    speech = f"--target-type speech --tts-voice {VOICE} --output speech --end-index 1"
    run(f"{agent} --source-segment-size 320 {speech}", tmp_path)
    names, values = (tmp_path / "speech/scores.tsv").read_text().splitlines()
    assert names.split() == ["ASR_BLEU", "StartOffset", "EndOffset"] and float(values.split()[0]) > 30
    assert soundfile.info(tmp_path / "speech/wavs/0_pred.wav").duration > 1


def test_a_sweep_speaks_its_points_for_asr_bleu_and_for_a_campaign(spoken, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("fairseq_divslt.simul.sweep.logged_runs._JUDGE", TINY)
    model = f"--mt-checkpoint {TINY} --mt-source-lang en --segmenter none --tts-voice {VOICE}"
    files = f"--source {spoken}/clips.txt --references {spoken}/clips.en"
    assert main(f"simul sweep {files} {model} --out {tmp_path} --json".split()) == 0
    (scores,) = json.loads(capsys.readouterr().out)["results"]
    folder = tmp_path / "full-sentence" / VOICE
    heard, said = ([normalise(line) for line in lines] for lines in (read_lines(folder / "heard.txt"), SENTENCES))
    assert scores["wer"] == 0 and 30 < scores["asr_bleu"] == pytest.approx(corpus_bleu(heard, [said]).score, abs=1e-3)
    assert 1 < soundfile.info(folder / "wavs/0.wav").duration < 4
    assert main(f"human create --protocol mos --simuleval a={folder} --raters 3 --out {tmp_path}/mos.db".split()) == 0


def test_a_sentence_that_a_draft_has_left_out_is_heard_afresh_but_none_twice(whisper, spoken):
    first, second = (list(SoundSource(spoken / f"{n}.wav", "").loaded())[:-1] for n in (0, 1))
    sound = whisper.open_source().prefix([replace(unit, value=Voiced(unit.value)) for unit in first + second], True)
    for draft in (SENTENCES[0], " ".join(SENTENCES)):
        tokens = tuple(whisper.model.tokenizer(f" {draft}", add_special_tokens=False).input_ids)
        found = whisper._with_the_rest(Request(sound, final=True), Continuation(tokens, (len(first),)))
        assert normalise(whisper.text(found.tokens)) == normalise(" ".join(SENTENCES))
