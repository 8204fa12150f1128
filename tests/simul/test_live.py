import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, starmap, zip_longest

import pytest
import torch
from fairseq.models.transformer import TransformerDecoderBase
from phrasebook import last_sentence
from simul_runs import MODEL, POLICIES
from support import PATH

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul import LiveTranslator
from fairseq_divslt.simul.flags import FlagParser
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.simul.stream import Stream


def open_stream(folder, monkeypatch, flags):
    monkeypatch.chdir(folder)
    return Stream(*ModelLoader("cpu").open(vars(FlagParser().parse_args(f"{MODEL} --mt-max-len-a 1 {flags}".split()))))


@pytest.mark.parametrize("name", POLICIES)
def test_committed_text_never_changes(folder, sources, monkeypatch, name):
    stream, early = open_stream(folder, monkeypatch, POLICIES[name]), 0
    for words in sources[:5]:
        stream.start()
        texts, outputs, sentence = [], [], None
        for number, unit in enumerate(word_units(words), 1):
            texts.append(written(stream.read(unit, number == len(words))))
            sentence = stream.sentence or sentence
            outputs.append(sentence.committed)
        early += any(texts[:-1])
        for before, after in pairwise(outputs):
            assert after[: len(before)] == before
            old, new = (re.findall(r"\w+", stream.backend.text(tokens)) for tokens in (before, after))
            assert new[: len(old)] == old  # no word has grown
        assert "".join(texts) == stream.backend.text(outputs[-1])
    assert early > 2


@pytest.mark.parametrize("name", ["fixed", "subwords", "lstm", "lstm-0", "bert", "units", "agreement", "wait"])
@pytest.mark.parametrize("piece", ["▁the", "e"])
def test_a_model_that_repeats_one_piece_for_ever_is_cut_off(folder, sources, monkeypatch, name, piece):
    stream = open_stream(folder, monkeypatch, POLICIES[name])
    dictionary, words = stream.backend.model.target_dictionary, max(sources, key=len)[:8]
    logits = torch.zeros(len(dictionary))
    logits[dictionary.indices[piece]], logits[dictionary.eos()] = 30, -30
    monkeypatch.setattr(TransformerDecoderBase, "output_layer", lambda _, states: logits.repeat(*states.shape[:-1], 1))
    steps, sentence = last_sentence(stream, word_units(words))
    limit = stream.backend.count_tokens(" ".join(words)) + 11 if len(steps) > 1 else 200
    assert len(sentence.committed) == limit and piece.lstrip("▁") in written(steps)


def test_a_held_stop_is_not_written(folder, sources, monkeypatch):
    def first_chunks(flags):
        stream = open_stream(folder, monkeypatch, f"--chunk-size 4 --mt-max-len-a 3 {flags}")
        return [list(stream.run(word_units(words[:5]))) for words in sources if len(words) > 4]

    plain = [(first.text, first.text.rstrip(". ")) for first, _ in first_chunks("")]
    held = first_chunks("--mt-hold-stop")
    assert sum(text != bare for text, bare in plain) > 2
    assert [first.text for first, _ in held] == [bare for _, bare in plain]
    assert all(written(steps).startswith(bare) for steps, (_, bare) in zip(held, plain, strict=True))


@pytest.mark.parametrize("name", ["lstm", "bert", "units", "agreement", "wait"])
def test_streams_that_share_a_model_give_what_each_gives_alone(folder, sources, monkeypatch, name):
    monkeypatch.chdir(folder)
    options = vars(FlagParser().parse_args(f"{MODEL} --mt-max-len-a 1 {POLICIES[name]}".split()))
    one, other = LiveTranslator(**options), LiveTranslator(**options)
    assert one._stream.backend is other._stream.backend
    assert len({id(getattr(live._stream.policy.segmenter, "predictor", None)) for live in (one, other)}) == 1

    def texts(live, sentences):
        for words in sentences:
            yield from map(live.read, words[:-1])
            yield live.finish(words[-1])

    work = [(one, sources[:2]), (other, sources[2:4])]
    alone = [list(texts(*job)) for job in work]
    in_turns = zip(*zip_longest(*starmap(texts, work)), strict=True)
    assert [[text for text in found if text is not None] for found in in_turns] == alone
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(list, starmap(texts, work))) == alone


def test_a_checkpoint_that_was_written_anew_is_loaded_anew(folder, tmp_path):
    options = {"mt_checkpoint": tmp_path / "model.pt", "mt_data": folder / "bin", "chunk_size": 2}
    shutil.copy(folder / "mt/checkpoint_last.pt", tmp_path / "model.pt")
    before = LiveTranslator(**options)
    shutil.copy(folder / "wait/checkpoint_last.pt", tmp_path / "model.pt")
    assert (
        before._stream.backend.trained_wait,
        LiveTranslator(**options)._stream.backend.trained_wait,
    ) == (0, 3)


def test_the_class_and_the_command_write_alike_and_a_refused_line_shifts_no_other(folder, sources):
    live = LiveTranslator(folder / "mt/checkpoint_last.pt", chunk_size=3, mt_max_len_a=1, mt_lowercase=False)
    line, long = " ".join(sources[0]), "e" * 300
    first, rest = live.read(" ".join(sources[0][:3])), live.finish(" ".join(sources[0][3:]))
    assert first and live.finish() == ""
    with pytest.raises(UserError, match="Split it"):
        live.read(f"{long} a b")
    assert live.finish(line) == first + rest

    command = ["divslt", "simul", "live", *MODEL.split(), "--chunk-size", "3", "--mt-max-len-a", "1"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PATH": PATH}, bufsize=0, **pipes) as process:
        process.stdin.write(" ".join([*sources[0][:3], ""]).encode())
        assert process.stdout.read(4096).decode() == first  # before the rest has been typed
        out, err = process.communicate(
            f"{' '.join(sources[0][3:])}\r\n\n{long} b c d\n".encode()
            + b"caf\xe9 a\n"
            + b"x" * 200_000
            + f" a\n{line}".encode()
        )
    lines = out.decode().split("\n")
    assert (lines[:2], lines[3:]) == ([rest, ""], ["", "", first + rest, ""])
    assert process.returncode == 1 and b"Traceback" not in err
    assert all(part in err for part in (b"line 3: the source", b"line 4: not UTF-8", b"line 5: a word has over"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk_sise": 2}, "chunk-sise"),
        ({"chunk_size": 0}, "at least 1"),
        ({"chunk_size": 1.5}, "type int"),
        ({"chunk_size": True}, "type int"),
        ({"chunk_size": 2, "chunk_unit": "lines"}, "choose among"),
    ],
)
def test_a_wrong_option_of_the_class_raises(folder, options, message):
    with pytest.raises(UserError, match=message):
        LiveTranslator(folder / "mt/checkpoint_last.pt", **options)


def test_show_gives_each_words_label_and_what_was_written_then(folder, run, monkeypatch):
    words = ["the", "dog", "sees", "that", "a", "cat", "sees", "the", "king."]
    flags = POLICIES["lstm"]
    *rows, _, whole = run(
        f"divslt simul show {MODEL} --mt-max-len-a 1 {flags} {' '.join(words)}", folder
    ).stdout.splitlines()
    stream = open_stream(folder, monkeypatch, flags)
    texts = [written(stream.read(unit, unit.text == "king.")) for unit in word_units(words)]
    assert rows[0].split() == ["read", "predicted", "translated", "written", "tentative"]
    assert rows[3][: rows[0].index("tentative")].split() == ["3", "sees", "VP", "1-2", *texts[2].split()]
    assert [row[rows[0].index("written") : rows[0].index("tentative")].strip() for row in rows[1:]] == [
        text.strip() for text in texts
    ]
    assert whole == "".join(texts)


def test_a_label_model_for_another_language_is_refused(folder, sources, run, tmp_path):
    live = LiveTranslator(folder / "mt/checkpoint_last.pt", segmenter_checkpoint=folder / "iclp1/checkpoint_last.pt")
    predictor, english = (
        live._stream.policy.segmenter.predictor,
        [word for words in sources for word in words],
    )
    assert not predictor.is_foreign(english, "en") and predictor.is_foreign(english, "de")
    assert predictor.is_foreign((folder / "valid.xx").read_text().split() * 2, None)
    (tmp_path / "russian").write_text("Собака видит\n", encoding="utf-8")
    assert "another language" in run.error(
        f"divslt simul translate {tmp_path}/russian {MODEL} {POLICIES['lstm']}", cwd=folder
    )
