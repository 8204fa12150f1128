"""Chunk decoding from raw text, with a translator that has learnt only a little and so says surprising things."""

import json
import random
import shutil
from itertools import pairwise

import pytest
import sacremoses
from support import QUIET
from tiny import TRANSFORMER

from fairseq_divslt.data.generated import read_generated
from fairseq_divslt.data.label_corpus import read_split
from fairseq_divslt.demo.grammar import write_parallel_corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.labeller import PredictedLabels, load_label_model
from fairseq_divslt.simul.segmenters import ByConstituent, FixedSize, chunks
from fairseq_divslt.simul.stream import ChunkStream
from fairseq_divslt.simul.translator import Translator, TranslatorOptions
from fairseq_divslt.tasks.constituent_label_prediction import best_labels
from fairseq_divslt.text.vocabulary import PAD

pytestmark = pytest.mark.fairseq

TRAIN = f"fairseq-train --user-dir fairseq_divslt {QUIET} --optimizer adam --lr 1e-2 --batch-size 16"
ICLP = "trees --task constituent_label_prediction --arch iclp_lstm --embed-dim 16 --hidden-size 32 --dropout 0"
MODEL = "--mt-checkpoint mt/checkpoint_last.pt --no-progress-bar"
AGENT = f"simuleval --agent-class fairseq_divslt.simul.ChunkAgent {MODEL}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("simul")
    write_parallel_corpus(folder, train=400, held_out=9)
    for path in (*folder.glob("*.en"), *folder.glob("*.xx")):  # punctuation, for Moses to detach and attach
        path.write_text(path.read_text().replace("\n", ".\n").replace(" but", ", but").replace(" ga", ", (ga)"))
    pairs = " ".join(f"--{split} {split}.en {split}.xx" for split in ("train", "valid", "test"))
    run(f"divslt simul prepare {pairs} --source-lang en --target-lang xx --vocab-size 60 --out bin", folder)
    run(
        "divslt simul prepare-trees --train train.ptb --valid valid.ptb --test test.ptb --vocab-size 60 --out trees",
        folder,
    )
    run(f"{TRAIN} bin {TRANSFORMER} --max-source-positions 128 --max-epoch 3 --save-dir mt", folder)
    for ahead in (0, 1):
        run(f"{TRAIN} {ICLP} --look-ahead {ahead} --max-epoch 4 --save-dir iclp{ahead}", folder)
    return folder


@pytest.fixture(scope="module")
def translator(folder):
    return Translator(TranslatorOptions(folder / "mt/checkpoint_last.pt", folder / "bin", max_length_a=1))


@pytest.fixture(scope="module")
def sources(folder):
    return [line.split() for line in (folder / "test.en").read_text().splitlines()]


@pytest.fixture(params=["fixed", "iclp0", "iclp1"])
def segmenter(request, folder):
    if request.param == "fixed":
        return FixedSize(2)
    return ByConstituent(PredictedLabels(folder / request.param / "checkpoint_last.pt"), {"S", "VP"}, 1)


def writes(translator, segmenter, words):
    stream = ChunkStream(translator, segmenter)
    return [stream.read(word, last=n == len(words)) for n, word in enumerate(words, 1)]


def instances(folder):
    return [json.loads(line) for line in (folder / "instances.log").read_text().splitlines()]


def test_committed_text_never_changes(translator, segmenter, sources, monkeypatch):
    outputs, extend = [], translator.extend
    monkeypatch.setattr(translator, "extend", lambda *args: outputs.append(extend(*args)) or outputs[-1])
    early = 0
    for words in sources:
        outputs.clear()
        written = writes(translator, segmenter, words)
        early += any(written[:-1])
        for before, after in pairwise(outputs):
            assert after[: len(before)] == before
            tokens = [translator.target.subwords.join(translator._pieces(t)).split() for t in (before, after)]
            assert tokens[1][: len(tokens[0])] == tokens[0]  # no word has grown
        assert "".join("".join(written).split()) == "".join(translator.text(outputs[-1]).split())
    assert early > len(sources) / 2


@pytest.mark.parametrize(
    "flags", ["--chunk-size 2", *(f"--segmenter-checkpoint iclp{ahead}/checkpoint_last.pt" for ahead in (0, 1))]
)
def test_changing_an_unread_word_changes_nothing_written_so_far(folder, run, sources, tmp_path, flags):
    draw = random.Random(0)
    counts = [draw.randrange(len(words) // 2, len(words)) for words in sources]
    others = [
        [*words[:read], *draw.choices(["'s", ".", '"', "that", "Ünknown", "sees"], k=draw.randint(1, 4))]
        for words, read in zip(sources, counts, strict=True)
    ]
    (tmp_path / "text").write_text("".join(f"{' '.join(words)}\n" for words in [*sources, *others]))
    files = f"--source {tmp_path}/text --target {tmp_path}/text --output {tmp_path}/out"
    run(f"{AGENT} {flags} {files} --mt-max-len-a 1", folder)
    early = [
        [pair for pair in zip(line["prediction"].split(), line["delays"], strict=True) if pair[1] <= read]
        for line, read in zip(instances(tmp_path / "out"), counts * 2, strict=True)
    ]
    assert early[: len(sources)] == early[len(sources) :]
    assert sum(map(bool, early)) > len(early) / 2


def test_simuleval_records_each_chunk_at_the_word_that_ended_it(folder, run, translator, sources):
    agent = run("divslt simul agent").stdout.strip()
    flags = "--segmenter iclp --segmenter-checkpoint iclp1/checkpoint_last.pt --min-chunk 2 --mt-max-len-a 1"
    run(
        f"simuleval --agent {agent} {MODEL} {flags} --source test.en --target test.xx --output iclp", folder, fresh=True
    )
    segmenter = ByConstituent(PredictedLabels(folder / "iclp1/checkpoint_last.pt"), {"S", "VP"}, 2)
    for words, instance in zip(sources, instances(folder / "iclp"), strict=True):
        timed = [(w, n) for n, text in enumerate(writes(translator, segmenter, words), 1) for w in text.split()]
        assert list(zip(instance["prediction"].split(), instance["delays"], strict=True)) == timed
        ends = [len(words[: sum(map(len, chunks(words, segmenter)[:n]))]) for n in range(1, len(words))]
        assert set(instance["delays"]) <= {min(end + 1, len(words)) for end in ends}  # the look-ahead word counts


def test_with_no_boundary_the_output_is_that_of_fairseq_generate(folder, run):
    run(f"{AGENT} --segmenter none --source test.en --target test.xx --output whole", folder)
    generate = "fairseq-generate bin --user-dir fairseq_divslt --path mt/checkpoint_last.pt --beam 4"
    run(f"{generate} {QUIET} --post-process sentencepiece --results-path whole", folder)
    stock = [s.hypotheses[0].split() for s in read_generated(folder / "whole/generate-test.txt").values()]
    expected = map(sacremoses.MosesDetokenizer("xx").detokenize, stock)
    assert [instance["prediction"] for instance in instances(folder / "whole")] == list(expected)


def test_odd_lines_shift_nothing(folder, run, tmp_path):
    (tmp_path / "source").write_text("the dog sees the cat.\n\nking\n☃ 猫\nthe dog sees the cat.\n")
    (tmp_path / "target").write_text("a\n\nb\nc\nd\n")
    run(f"{AGENT} --chunk-size 2 --source {tmp_path}/source --target {tmp_path}/target --output {tmp_path}/out", folder)
    predictions = [instance["prediction"] for instance in instances(tmp_path / "out")]
    assert [bool(text) for text in predictions] == [True, False, True, True, True]
    assert predictions[0] == predictions[4]


def test_a_line_beyond_the_models_positions_is_refused(translator):
    with pytest.raises(UserError, match="Split it into sentences"):
        translator.extend(["the"] * 200, [], final=True)


def test_japanese_is_written_unsegmented_and_timed_by_characters(run, tmp_path):
    (tmp_path / "en").write_text("I like cats.\nHe reads a book.\n" * 16)
    (tmp_path / "ja").write_text("私は猫が好きです。\n彼は本を読みます。\n" * 16)
    run("divslt simul prepare --train en ja --valid en ja --source-lang en --target-lang ja --out bin", tmp_path)
    run(f"{TRAIN} bin {TRANSFORMER} --dropout 0 --batch-size 2 --lr 3e-3 --max-epoch 8 --save-dir mt", tmp_path)
    command = f"{AGENT} --segmenter none --source en --target ja --end-index 2 --output out"
    assert "--eval-latency-unit char" in run.error(command, cwd=tmp_path)
    run(f"{command} --eval-latency-unit char --sacrebleu-tokenizer ja-mecab", tmp_path)
    first = instances(tmp_path / "out")[0]
    assert (first["prediction"], first["delays"]) == ("私は猫が好きです。", [3] * 9)


def test_a_stock_data_bin_takes_tokenised_text_or_a_named_tokeniser(folder, translator, sources, tmp_path):
    for name in ("dict.en.txt", "dict.xx.txt", "test.en-xx.en.idx"):
        shutil.copy(folder / "bin" / name, tmp_path)
    checkpoint, words = folder / "mt/checkpoint_last.pt", sources[0]
    named = TranslatorOptions(
        checkpoint, tmp_path, "moses", "moses", folder / "bin/sentencepiece.model", max_length_a=1
    )
    expected = translator.extend(words, [], final=True)
    assert Translator(named).extend(words, [], final=True) == expected
    pieces = translator.source.encode(" ".join(words))
    assert Translator(TranslatorOptions(checkpoint, tmp_path, max_length_a=1)).extend(pieces, [], True) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--chunk-size 2 --target train.xx", "line 10 has no partner"),
        ("--chunk-size 2 --computation-aware", "spoils even plain AL"),
        ("--chunk-size 2 --latency-metrics ATD --output atd", "ATD is wrong"),
        ("--segmenter iclp", "needs --segmenter-checkpoint"),
        ("--segmenter-checkpoint mt/checkpoint_last.pt", "not trained with --task constituent_label_prediction"),
        ("--chunk-size 2 --mt-checkpoint test.en", "test.en"),
        ("--chunk-size 2 --mt-data trees", "trees is not a folder made by"),
    ],
)
def test_mistakes_are_explained(folder, run, flags, message):
    assert message in run.error(f"{AGENT} --source test.en --target test.xx {flags}", cwd=folder)


@pytest.mark.parametrize("ahead", [0, 1])
def test_labels_read_word_by_word_are_those_of_training_and_of_the_scores(folder, ahead):
    checkpoint = folder / f"iclp{ahead}/checkpoint_last.pt"
    (model, task), labeller = load_label_model(checkpoint, folder / "trees"), PredictedLabels(checkpoint)
    counts, pairs = task.score_labels("test", model), []
    for index, sentence in enumerate(read_split(folder / "trees", "test")):
        batch = task.dataset("test").collater([task.dataset("test")[index]])
        at_once = best_labels(model(**batch["net_input"])[0])[batch["target"] != PAD]
        labeller.reset()
        streamed = [labeller.read(word)[1] for word, _ in sentence]
        streamed = streamed[1:] if ahead else streamed[:-1]
        assert streamed == [task.spec.labels.symbols[label] for label in at_once]
        pairs += zip(streamed, (label for _, label in sentence[1:]), strict=True)
    assert counts["VP"].precision == pairs.count(("VP", "VP")) / sum(guess == "VP" for guess, _ in pairs)
    assert counts["VP"].recall == pairs.count(("VP", "VP")) / sum(answer == "VP" for _, answer in pairs)
    assert counts["all"].f1 > (0.9 if ahead else 0.6)
