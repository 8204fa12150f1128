import io
import os
import random
import subprocess
from itertools import pairwise

import pytest
import torch
from simul_runs import MODEL, POLICIES
from support import PATH

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul import LiveTranslator
from fairseq_divslt.simul.flags import FlagParser
from fairseq_divslt.simul.live import arriving_words, open_stream


def stream(folder, monkeypatch, flags):
    monkeypatch.chdir(folder)
    return open_stream(FlagParser().parse_args(f"{MODEL} --mt-max-len-a 1 {flags}".split()), "cpu")


@pytest.mark.parametrize("name", POLICIES)
def test_committed_text_never_changes(folder, sources, monkeypatch, name):
    own, early = stream(folder, monkeypatch, POLICIES[name]), 0
    model = own._translator.model
    for words in sources[:5]:
        own.reset()
        written, outputs = zip(
            *((own.read(w, n == len(words)), own._committed) for n, w in enumerate(words, 1)), strict=True
        )
        early += any(written[:-1])
        for before, after in pairwise(outputs):
            assert after[: len(before)] == before
            tokens = [model.target.subwords.join(model.pieces(t)).split() for t in (before, after)]
            assert tokens[1][: len(tokens[0])] == tokens[0]  # no word has grown
        assert "".join(written) == model.text(outputs[-1])
    assert early > 2


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("piece", ["▁the", "e"])
def test_a_model_that_repeats_one_piece_for_ever_is_cut_off(folder, sources, monkeypatch, name, piece):
    own = stream(folder, monkeypatch, POLICIES[name])
    model, output = own._translator.model, own._translator._frozen.decoder
    logits = torch.zeros(len(model.target_dictionary))
    logits[model.target_dictionary.indices[piece]], logits[model.target_dictionary.eos()] = 30, -30
    monkeypatch.setattr(output, "output_layer", lambda states: logits.repeat(*states.shape[:2], 1))
    text = "".join(own.read(word, n == 8) for n, word in enumerate(max(sources, key=len)[:8], 1))
    limit = len(model.source_tokens(tuple(own.words))) + 10 if len(own.steps) > 1 else 200
    assert len(own._committed) == limit and piece.lstrip("▁") in text


def test_a_held_stop_is_not_committed_before_the_end(folder, sources, monkeypatch):
    def first_chunks(flags):
        own = stream(folder, monkeypatch, f"--chunk-size 4 --mt-max-len-a 3 {flags}")
        return [(own.reset(), "".join(map(own.read, words[:4])))[1] for words in sources]

    plain = first_chunks("")
    assert first_chunks("--mt-hold-stop") == [text.rstrip(". ") for text in plain] != plain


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


@pytest.mark.parametrize(("options", "message"), [({"chunk_sise": 2}, "chunk-sise"), ({"chunk_size": 0}, "at least 1")])
def test_a_wrong_option_of_the_class_raises(folder, options, message):
    with pytest.raises(UserError, match=message):
        LiveTranslator(folder / "mt/checkpoint_last.pt", **options)


def test_words_arrive_alike_however_the_bytes_are_cut():
    draw = random.Random(0)

    class Trickle(io.BytesIO):
        def read1(self, size):
            return super().read1(draw.randint(1, 5))

    for _ in range(300):
        text = "".join(draw.choices(["a", "猫", " ", "\n", "\r\n", "\t", "\u2028"], k=draw.randint(0, 20))) + "z"
        lines = [[]]
        for word, last in arriving_words(Trickle(f"\ufeff{text}".encode())):
            lines[-1] += [word] * (word is not None)
            lines += [[]] * last
        assert lines == [*(line.split() for line in text.split("\n")), []]


def test_show_gives_each_words_label_and_what_was_written_then(folder, run, monkeypatch):
    words = ["the", "dog", "sees", "that", "a", "cat", "sees", "the", "king."]
    flags = POLICIES["lstm"]
    *rows, _, whole = run(
        f"divslt simul show {MODEL} --mt-max-len-a 1 {flags} {' '.join(words)}", folder
    ).stdout.splitlines()
    own = stream(folder, monkeypatch, flags)
    written = [own.read(word, word == "king.") for word in words]
    assert rows[0].split() == ["read", "predicted", "translated", "written"]
    assert rows[3].split() == ["3", "sees", "VP", "1-2", *written[2].split()]
    assert [row[rows[0].index("written") :] for row in rows[1:]] == [text.strip() for text in written]
    assert whole == "".join(written)
