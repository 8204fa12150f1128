"""The text processing of public fairseq models: fastBPE with split hyphens, and a SentencePiece model for each side."""

import json
import random
from argparse import Namespace

import pytest
from fairseq.data.encoders.moses_tokenizer import MosesTokenizer
from fairseq_stand_ins import save_translator, write_dictionaries
from simul_runs import ready_backend

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.corpora.text.parallel import source_pipeline
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.derive.folders import prepare_prefixes
from fairseq_divslt.storage.manifests import MANIFEST
from fairseq_divslt.text.subwords import SentencePieces, SubwordNmt

pytestmark = pytest.mark.fairseq

CODES = "l l</w> 9\nw e 8\nwe ll</w> 7\n@ - 6\n@- @</w> 6\nk n 5\no w 4\now n</w> 3\n"
SYMBOLS = ["well", "@-@", "kn@@", "own", "&apos;s", "&quot;", "(", ")", ".", ",", "we@@", "A"]
ENGLISH = ["I like cats.", "The cat reads a book.", "Today it rains in Tokyo."]
JAPANESE = ["私は猫が好きです。", "猫は本を読みます。", "今日は東京で雨が降ります。"]


@pytest.fixture(scope="module")
def wmt19(tmp_path_factory):
    folder = write_dictionaries(tmp_path_factory.mktemp("wmt19"), en=SYMBOLS, de=SYMBOLS)
    (folder / "bpecodes").write_text(CODES)
    tokenizers = {"source_tokenizer": "moses-hyphens", "target_tokenizer": "moses-hyphens"}
    return ready_backend(
        save_translator(folder / "model1.pt", folder, "-s en -t de"), bpe_codes=folder / "bpecodes", **tokenizers
    )


def sentencepiece_archive(folder, japanese, direction):
    models = {"en": SentencePieces.train(ENGLISH, 45), "ja": SentencePieces.train(japanese, 34)}
    lines = {"en": ENGLISH, "ja": japanese}
    write_dictionaries(folder, **{lang: models[lang].split(" ".join(lines[lang])) for lang in models})
    for language, model in models.items():
        (folder / f"spm.{language}.model").write_bytes(model.model)
        (folder / f"text.{language}").write_text("\n".join(lines[language]) + "\n")
    return save_translator(folder / "model.pt", folder, "-s {} -t {}".format(*direction))


def test_the_source_is_split_as_fairseqs_hub_splits_it(wmt19):
    settings = Namespace(source_lang="en", target_lang="de", moses_no_dash_splits=False, moses_no_escape=False)
    text = 'A well-known "well", isn\'t it - or e-mail?'
    assert wmt19.model.source.words(text) == MosesTokenizer(settings).encode(text)
    assert wmt19.model.source.encode("well-known we") == ["well", "@-@", "kn@@", "own", "w@@", "e"]
    units = wmt19.source_units(TextPrefix.of_words(['"well-known"', "well's", "A"]))
    assert units == [0] * (len("&quot;") * 2 + 4) + [1] * (1 + len("&apos;s")) + [2, None]


def test_a_hyphenated_word_is_committed_whole(wmt19):
    tokens = tuple(map(wmt19.model.target_dictionary.index, ["A", "well", "@-@", "kn@@", "own", "."]))
    assert wmt19.text(tokens) == "A well-known."
    assert [end for end in range(1, 7) if wmt19.is_word_end(tokens, end)] == [1, 5, 6]


def test_a_word_has_not_ended_after_half_of_it_or_an_opening_bracket(wmt19):
    tokens = tuple(map(wmt19.model.target_dictionary.index, ["A", "(", "kn@@", "own", ")", ","]))
    assert [end for end in range(1, 7) if wmt19.is_word_end(tokens[:end], end)] == [1, 4, 5, 6]


def test_more_words_only_move_the_spaces_of_what_is_written(wmt19):
    draw = random.Random(0)
    for _ in range(200):
        tokens = tuple(draw.choices(range(4, 4 + len(SYMBOLS)), k=6))
        whole = wmt19.text(tokens).replace(" ", "")
        for end in range(1, 6):
            assert not wmt19.is_word_end(tokens, end) or whole.startswith(wmt19.text(tokens[:end]).replace(" ", ""))


def test_split_hyphens_are_noticed_and_raw_text_without_codes_is_refused(wmt19):
    backend = ready_backend(wmt19.options.checkpoint, source_tokenizer="moses")
    assert backend.source_tokens("well-well") == wmt19.source_tokens("well-well")
    with pytest.raises(UserError, match=r"'known' is none of them.*bpecodes, for --mt-bpe-codes"):
        backend.source_tokens("well known")


@pytest.mark.parametrize(
    ("text", "message"), [("a b 3\nc d\n", "line 2"), ("word\n", "line 1"), ("\n", "no BPE codes")]
)
def test_a_file_that_holds_no_codes_is_refused(tmp_path, text, message):
    (tmp_path / "codes").write_text(text)
    with pytest.raises(UserError, match=message):
        SubwordNmt(tmp_path / "codes")


@pytest.mark.parametrize("is_raw", [True, False])
def test_raw_japanese_is_told_from_japanese_that_was_split_into_words(tmp_path, is_raw):
    japanese = JAPANESE if is_raw else ["私 は 猫 が 好き です 。", "猫 は 本 を 読み ます 。"]
    reading = sentencepiece_archive(tmp_path / "ja-en", japanese, ["ja", "en"])
    backend = ready_backend(reading, sentencepiece=reading.with_name("spm.ja.model"))
    assert (backend.takes_raw_text, backend.writes_spaces, backend.lowercases) == (is_raw, True, False)
    writing = sentencepiece_archive(tmp_path / "en-ja", japanese, ["en", "ja"])
    models = {"sentencepiece": "spm.en.model", "target_sentencepiece": "spm.ja.model"}
    backend = ready_backend(writing, **{option: writing.with_name(name) for option, name in models.items()})
    assert (backend.source_lang, backend.writes_spaces) == ("en", not is_raw)
    tokens = backend.model.target_tokens(japanese[0])
    assert backend.text(tokens) == japanese[0]
    assert backend.text(backend.whole_words(tokens, len(tokens) - 1, 0)).startswith("私")


def test_data_is_derived_with_each_sides_own_pieces(tmp_path):
    checkpoint = sentencepiece_archive(tmp_path / "archive", JAPANESE, ["en", "ja"])
    source, target, *text = map(checkpoint.with_name, ["spm.en.model", "spm.ja.model", "text.en", "text.ja"])
    with pytest.raises(UserError, match="--mt-target-sentencepiece"):
        prepare_prefixes(ready_backend(checkpoint, sentencepiece=source), {"train": text}, 1, None, tmp_path / "bin")
    named = ready_backend(checkpoint, sentencepiece=source, target_sentencepiece=target)
    prepare_prefixes(named, {"train": text}, 1, None, tmp_path / "bin")
    derived = ready_backend(checkpoint, data=tmp_path / "bin")
    assert source_pipeline(tmp_path / "bin").encode(ENGLISH[0]) == named.model.source.encode(ENGLISH[0])
    assert json.loads((tmp_path / "bin" / MANIFEST).read_text())["version"] == 2
    assert derived.model.target_tokens(JAPANESE[1]) == named.model.target_tokens(JAPANESE[1])
    request = Request(TextPrefix.of_words(ENGLISH[1].split()))
    assert derived.extend([request]) == named.extend([request])


def test_a_dictionary_without_capitals_is_of_a_model_that_lowercases(tmp_path):
    folder = write_dictionaries(tmp_path, en=["The", "cat"], de=["die", "katze", "."])
    assert ready_backend(save_translator(tmp_path / "model.pt", folder, "-s en -t de")).lowercases
