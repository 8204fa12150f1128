"""A Transformer of fairseq's speech_to_text task, which has learnt to write tones as words."""

import random
import re
import shutil

import numpy as np
import pytest
import sentencepiece
import soundfile
from human_eval.helpers import write_lines
from speech_stand_ins import tones
from support import QUIET

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.stream import Stream

pytestmark = pytest.mark.fairseq
kaldi = pytest.importorskip("kaldi_native_fbank")

WORDS = {"de": "null eins zwei drei vier".split(), "fr": "zéro un deux trois quatre".split()}  # noqa: SIM905
TASK = "--task speech_to_text --user-dir fairseq_divslt"
SIZES = "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 32 --conv-channels 32"
CONFIG = """{prepend_tgt_lang_tag: true, transforms: {"*": [utterance_cmvn]},
    bpe_tokenizer: {bpe: sentencepiece, sentencepiece_model: spm.model}}"""


def filter_banks(path):
    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    banks = kaldi.OnlineFbank(options)
    banks.accept_waveform(16000, soundfile.read(path, dtype="int16")[0].astype(float).tolist())
    return np.array([banks.get_frame(n) for n in range(banks.num_frames_ready)], np.float32)


def test_whole_clips_equal_fairseq_generate_and_growing_ones_are_translated(run, tmp_path):
    data, draw, noise, rows = tmp_path / "data", random.Random(0), np.random.default_rng(0), []
    data.mkdir()
    for number in range(8):
        sung, lang = draw.sample(range(1, 5), draw.randint(2, 4)), "de" if number < 6 else "fr"
        sound = tones(sung, number / 70)
        soundfile.write(data / f"{number}.wav", sound + noise.normal(0, 0.01, len(sound)), 16000)
        np.save(data / f"{number}.npy", banks := filter_banks(data / f"{number}.wav"))
        rows.append([number, data / f"{number}.npy", len(banks), " ".join(WORDS[lang][n] for n in sung), lang])
    table = ["\t".join(map(str, row)) for row in (["id", "audio", "n_frames", "tgt_text", "tgt_lang"], *rows)]
    write_lines(data / "train.tsv", table), write_lines(data / "config.yaml", [CONFIG])
    texts = iter([row[3] for row in rows])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_prefix=data / "spm", model_type="bpe", vocab_size=40, minloglevel=2
    )
    pieces = [line.split("\t")[0] for line in (data / "spm.vocab").read_text().splitlines()[3:]]
    write_lines(data / "dict.txt", [f"{piece} 1" for piece in (*pieces, "<lang:de>", "<lang:fr>")])
    run(
        f"fairseq-train data {TASK} --arch s2t_transformer {SIZES} --valid-subset train --disable-validation {QUIET} "
        "--criterion label_smoothed_cross_entropy --ignore-prefix-size 1 --optimizer adam --lr 0.01 --dropout 0 "
        "--batch-size 8 --max-update 25 --save-interval 99 --no-epoch-checkpoints --save-dir .",
        tmp_path,
    )
    generate = f"fairseq-generate data {TASK} --gen-subset train --path checkpoint_last.pt --prefix-size 1 --beam 4"
    printed = run(f"{generate} --batch-size 1 --required-batch-size-multiple 1 {QUIET}", tmp_path).stdout
    expected = {int(n): text for n, text in re.findall(r"^D-(\d+)\t\S+\t(.*)", printed, re.MULTILINE)}
    assert len(expected) == 8 and len(set(expected.values())) > 3

    loader, values = ModelLoader("cpu"), {"mt_checkpoint": tmp_path / "checkpoint_last.pt", "one_sentence": True}
    with pytest.raises(UserError, match="--mt-data"):
        loader.backend(values)
    for name in ("config.yaml", "dict.txt", "spm.model"):
        shutil.copy(data / name, tmp_path)
    streams = {lang: Stream(*loader.open(values | {"mt_target_lang": lang, "segmenter": "none"})) for lang in WORDS}
    for number, *_, lang in rows:
        assert written(streams[lang].run(SoundSource(data / f"{number}.wav", ""))) == expected[number]
    live = Stream(*loader.open(values | {"mt_target_lang": "de", "segmenter": "align-att", "lag": 1, "chunk_ms": 320}))
    runs = [list(live.run(SoundSource(data / f"{number}.wav", ""))) for number in range(6)]
    assert any(event.text and not event.ending for events in runs for event in events)
