"""The agent under SimulEval, from raw text. test_sweep.py runs it with every policy."""

import shutil
from itertools import accumulate

import pytest
import sacremoses
from simul_runs import AGENT, MODEL, POLICIES, instances, ready_backend
from support import QUIET
from tiny import TRANSFORMER

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.corpora.text.generated import read_generated

TRAIN = f"fairseq-train --user-dir fairseq_divslt {QUIET} --optimizer adam"


def test_simuleval_records_each_chunk_at_the_word_that_ended_it(folder, run, tmp_path):
    agent, flags = run("divslt simul agent").stdout.strip(), POLICIES["lstm"]
    files = f"--source test.en --target test.xx --output {tmp_path}"
    run(f"simuleval --agent {agent} {MODEL} {flags} --mt-max-len-a 1 {files}", folder, fresh=True)
    segmented, early = run(f"divslt simul segment --text test.en {flags}", folder).stdout.splitlines(), 0
    for line, instance in zip(segmented, instances(tmp_path), strict=True):
        ends = list(accumulate(len(chunk.split()) for chunk in line.split("|||")))
        assert set(instance["delays"]) <= {min(end + 1, ends[-1]) for end in ends}  # the look-ahead word counts
        early += instance["delays"][0] == ends[0] + 1
    assert early > len(segmented) / 2


def test_with_no_boundary_the_output_is_that_of_fairseq_generate(folder, run):
    run(f"{AGENT} --segmenter none --source test.en --target test.xx --output whole", folder)
    generate = "fairseq-generate bin --user-dir fairseq_divslt --path mt/checkpoint_last.pt --beam 4"
    run(f"{generate} {QUIET} --post-process sentencepiece --results-path whole", folder)
    stock = [s.hypotheses[0].split() for s in read_generated(folder / "whole/generate-test.txt").values()]
    expected = map(sacremoses.MosesDetokenizer("xx").detokenize, stock)
    assert [instance["prediction"] for instance in instances(folder / "whole")] == list(expected)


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
    flags = f"{MODEL} --chunk-size 1 --source en --target ja --eval-latency-unit char --sacrebleu-tokenizer ja-mecab"
    run(f"{AGENT} {flags} --end-index 2 --output out", tmp_path)
    run(f"divslt simul sweep {flags} --out sweep", tmp_path)
    assert instances(tmp_path / "sweep/fixed/chunk-size-1")[:2] == instances(tmp_path / "out")


def test_a_stock_data_bin_takes_tokenised_text_or_a_named_tokeniser(folder, translator, sources, tmp_path):
    for name in ("dict.en.txt", "dict.xx.txt", "test.en-xx.en.idx"):
        shutil.copy(folder / "bin" / name, tmp_path)
    checkpoint, words = folder / "mt/checkpoint_last.pt", sources[0]
    tokenizers = {"source_tokenizer": "moses", "target_tokenizer": "moses"}
    named = ready_backend(
        checkpoint, data=tmp_path, sentencepiece=folder / "bin/sentencepiece.model", max_len_a=1, **tokenizers
    )
    request = Request(TextPrefix.of_words(words), final=True)
    expected = translator.extend([request])
    assert named.extend([request]) == expected
    request = Request(TextPrefix.of_words(translator.model.source.encode(" ".join(words))), final=True)
    assert ready_backend(checkpoint, data=tmp_path, max_len_a=1).extend([request]) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--chunk-size 2 --target train.xx", "line 10 has no partner"),
        ("--chunk-size 2 --computation-aware", "spoils even plain AL"),
        ("--chunk-size 2 --latency-metrics ATD --output atd", "ATD is wrong"),
        ("--segmenter meaningful-unit", "needs --segmenter-checkpoint"),
        ("--segmenter-checkpoint mt/checkpoint_last.pt", "not trained with --task constituent_label_prediction"),
        ("--chunk-size 2 --mt-checkpoint test.en", "test.en"),
        ("--chunk-size 2 --mt-data trees", "trees is not a folder made by"),
    ],
)
def test_mistakes_are_explained(folder, run, flags, message):
    assert message in run.error(f"{AGENT} --source test.en --target test.xx {flags}", cwd=folder)


def test_lower_casing_leaves_the_target_alone(translator):
    model = ready_backend(translator.options.checkpoint, lowercase=True).model
    assert model.source_tokens("The DOG") == translator.model.source_tokens("the dog")
    assert model.target_tokens("Keke") == translator.model.target_tokens("Keke") != model.target_tokens("keke")
