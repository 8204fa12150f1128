"""Cases worked by hand, with a translator that looks its answers up, and the real commands."""

import json
from types import SimpleNamespace

import pytest
from fairseq.data import Dictionary, data_utils
from phrasebook import Echo, Phrasebook, tokens
from simul_runs import MODEL, ready_backend

from fairseq_divslt.backends.base import TextPrefix
from fairseq_divslt.cli import main
from fairseq_divslt.simul.derive import monotonic
from fairseq_divslt.simul.derive.extraction import aligned_prefixes, meaningful_units
from fairseq_divslt.simul.derive.folders import prepare_prefixes
from fairseq_divslt.text.vocabulary import EOS


@pytest.mark.parametrize(("nbest", "expected"), [(1, ["12", "3456"]), (2, ["12", "345", "6"])])
def test_a_unit_ends_where_new_whole_words_start_a_full_translation(nbest, expected):
    answers = {("1", ""): "X", ("12", ""): "Ab", ("123", "Ab"): "Ab", ("1234", "Ab"): "AbC", ("12345", "Ab"): "AbE"}
    assert meaningful_units(Phrasebook(answers, ["AbCdE", "AbECd"]), ["123456"], nbest) == [expected]


def test_a_prefix_is_aligned_with_the_part_of_the_reference_that_its_translation_shares_with_the_whole():
    answers = {("1", ""): "X", ("12", ""): "AbY", ("123", "Ab"): "AbCe", ("1234", "Ab"): "AbCdEZ"}
    found = aligned_prefixes(Phrasebook(answers, ["AbCdEF"]), ["12345"], [tokens("AbGCdEH")])
    assert found == [list(map(tokens, ["", "Ab", "Ab", "AbGCdE"]))]


@pytest.mark.parametrize(
    ("script", "reads"),
    [
        ([("a", 0), ("b", 0), ("c", 1), (None, 0), ("d", 3), (None, 0)], [1, 2, 2, 3, 4, 4]),  # attention, and the end
        ([("a", 0), *[("b", 0)] * 5, (None, 0)], [1, 2, 2, 2, 2, 3, 4]),  # a word four times running
        ([("a", 0), *[("b", 0), ("c", 0)] * 7, ("d", 0)], [1] + [2] * 7 + [3] * 4 + [4] * 4),  # four times as long
    ],
)
def test_a_monotonic_translation_reads_on_at_the_last_word_and_when_it_runs_away(monkeypatch, script, reads):
    seen, steps = [], iter(script)

    def step(model, batch, device):
        seen.append(batch[0].read)
        letter, peak = next(steps)
        return [ord(letter) if letter else EOS], [peak]

    model = SimpleNamespace(
        network=SimpleNamespace(to=id, cpu=list),
        source_tokens=lambda text: (*text.split(), EOS),
        pieces=lambda written: map(chr, written),
        target=SimpleNamespace(subwords=SimpleNamespace(join=" ".join)),
        most_target_tokens=99,
    )
    monkeypatch.setattr(monotonic, "_step", step)
    found = monotonic.monotonic_translations(SimpleNamespace(model=model, device=None), ["1234"])
    assert (seen, found) == (reads, [tokens(letter for letter, _ in script if letter)])


def test_monotonic_translations_do_not_depend_on_their_batch(translator, sources):
    together = monotonic.monotonic_translations(translator, sources[:4])
    assert together == [monotonic.monotonic_translations(translator, [words])[0] for words in sources[:4]]
    greedy = ready_backend(translator.options.checkpoint, max_len_a=4, max_len_b=0)
    (alone,), ((whole,),) = (
        monotonic.monotonic_translations(translator, [["king"]]),
        greedy.best([TextPrefix.of_words(["king"])], 1),
    )
    assert alone == whole[: len(alone)] != ()


def pairs(folder, split):
    sides = []
    for lang in ("en", "xx"):
        dictionary = Dictionary.load(str(folder / f"dict.{lang}.txt"))
        data = data_utils.load_indexed_dataset(str(folder / f"{split}.en-xx.{lang}"), dictionary)
        sides.append([dictionary.string(data[index]) for index in range(len(data))])
    return list(zip(*sides, strict=True))


@pytest.mark.parametrize(("action", "added"), [("prefixes --per-sentence 2", 10), ("monotonic", 5)])
def test_a_derived_data_bin_holds_the_pairs_and_then_what_was_derived(folder, monkeypatch, tmp_path, action, added):
    monkeypatch.chdir(folder)
    assert not main(f"simul prepare-{action} --train test.en test.xx --sample 5 {MODEL} --out {tmp_path}/bin".split())
    original, found = pairs(folder / "bin", "test"), pairs(tmp_path / "bin", "train")
    assert (found[:9], len(found)) == (original, 9 + added)
    for source, target in found[9:]:
        if action == "monotonic":
            assert source in dict(original) and target
        else:
            assert any(
                whole != source and whole.startswith(source) and full.startswith(target) for whole, full in original
            )
    assert (tmp_path / "bin/sentencepiece.model").read_bytes() == (folder / "bin/sentencepiece.model").read_bytes()


def test_a_model_that_is_not_fairseqs_gets_plain_pairs(tmp_path):
    (tmp_path / "source").write_text("We came, saw and left.\n")
    (tmp_path / "target").write_text("We came, then saw it and left.\n")
    (backend := Echo()).best = lambda sources, count: [[tokens(source.text)] for source in sources]
    backend.continues_word = lambda token: token != ord(" ")
    prepare_prefixes(backend, {"train": [tmp_path / "source", tmp_path / "target"]}, 4, None, tmp_path / "out")
    assert [list(json.loads(row).values()) for row in (tmp_path / "out/train.jsonl").read_text().splitlines()] == [
        ["We came, saw and left.", "We came, then saw it and left."],
        ["We", "We"],
        ["We came,", "We came,"],
        ["We came, saw", "We came, then saw"],
        ["We came, saw and", "We came, then saw it and"],
    ]
