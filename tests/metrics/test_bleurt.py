"""The stand-in is a random RemBERT, saved as bleurt-pytorch saves BLEURT-20."""

import io
import json
import random
import shutil
from pathlib import Path

import pytest
import sentencepiece
import torch
from safetensors.torch import save_file
from transformers import RemBertConfig, RemBertForSequenceClassification

from fairseq_divslt.cli import main
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.semantic import Bleurt, bleurt_metric

WORDS = ["morgen", "Sonne", "regnet", "es", "im", "Süden", "kühl", "天气", "很好", "."]
LIMIT = 32
SIZES = {
    "vocab_size": 48,
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": LIMIT,
    "type_vocab_size": 2,
}


def sentence(rng, longest):
    return " ".join(rng.choices(WORDS, k=rng.randint(0, longest)))


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The folder, and a function that scores one pair with transformers' own model."""
    folder, rng, stream = tmp_path_factory.mktemp("BLEURT"), random.Random(0), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(sentence(rng, 8) for _ in range(200)),
        model_writer=stream,
        vocab_size=40,
        hard_vocab_limit=False,
        control_symbols=["[CLS]", "[SEP]"],
        minloglevel=2,
        num_threads=1,
    )
    (folder / "spm.model").write_bytes(stream.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=stream.getvalue())

    torch.manual_seed(0)
    config = RemBertConfig(**SIZES, input_embedding_size=8, num_labels=1, initializer_range=0.3)
    model = RemBertForSequenceClassification(config).eval()
    weights = {"bleurt.embeddings.position_ids": torch.arange(LIMIT)[None]}
    for name, tensor in model.state_dict().items():
        weights[name.replace("rembert", "bleurt").replace("hidden_mapping_in", "projection")] = tensor
    torch.save(weights, folder / "pytorch_model.bin")
    stored = {**SIZES, "model_type": "bleurt", "embedding_size": 8, "hidden_act": "gelu", "layer_norm_eps": 1e-12}
    (folder / "config.json").write_text(json.dumps(stored))

    @torch.no_grad()
    def expected(reference, hypothesis):
        first, second = pieces.encode(reference, out_type=str), pieces.encode(hypothesis, out_type=str)
        while len(first) + len(second) > LIMIT - 3:
            (first if len(first) > len(second) else second).pop()
        ids = pieces.piece_to_id(["[CLS]", *first, "[SEP]", *second, "[SEP]"])
        segments = [0] * (len(first) + 2) + [1] * (len(second) + 1)
        return model(torch.tensor([ids]), token_type_ids=torch.tensor([segments])).logits.item()

    return folder, expected


@pytest.fixture
def folder(stand_in, tmp_path):
    return Path(shutil.copytree(stand_in[0], tmp_path / "copy"))


@pytest.mark.parametrize("safetensors", [False, True])
def test_scores_equal_transformers(stand_in, folder, safetensors, caplog):
    if safetensors:
        save_file(torch.load(folder / "pytorch_model.bin"), folder / "model.safetensors")
        (folder / "pytorch_model.bin").unlink()
    rng = random.Random(1)
    pairs = [(sentence(rng, 24), sentence(rng, 24)) for _ in range(150)] + [("es [SEP] ☂", "")]
    ratings = Bleurt(str(folder)).rate(pairs)
    assert ratings == pytest.approx([stand_in[1](*pair) for pair in pairs], abs=1e-4)
    assert max(ratings) - min(ratings) > 0.5
    assert "longer pairs are cut short" in caplog.text


def test_the_command(stand_in, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    texts = {"h1": "es regnet", "h2": "kühl", "r1": "morgen regnet es", "r2": "im kühl"}
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8")
    arguments = ["score", "--hyp", "h1", "h2", "--ref", "r1", "r2", "--lang", "de", "--json"]
    assert main([*arguments, "--bleurt", str(stand_in[0])]) == 0
    scores = json.loads(capsys.readouterr().out)
    top, second = ([100 * stand_in[1](texts[r], texts[h]) for r in ("r1", "r2")] for h in ("h1", "h2"))
    assert [scores[key] for key in ("bleurt_bm", "bleurt_mr", "rfbrt_bm", "mrfbrt")] == pytest.approx(
        [max(top), sum(top) / 2, (max(top) + max(second)) / 2, sum(top + second) / 4], abs=1e-2
    )
    assert f"|bleurt:{stand_in[0].name}@" in scores["signature"]


def test_the_signature_tells_checkpoints_of_one_name_apart(folder):
    before = bleurt_metric(str(folder)).model
    weights = torch.load(folder / "pytorch_model.bin")
    torch.save({**weights, "classifier.weight": -weights["classifier.weight"]}, folder / "pytorch_model.bin")
    assert bleurt_metric(str(folder)).model != before


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("saved_model.pb", lambda _: b"", "is a TensorFlow checkpoint"),
        ("spm.model", None, "cannot get spm.model"),
        ("spm.model", lambda _: b"text", "not a SentencePiece model"),
        ("spm.model", lambda data: data.replace(b"[CLS]", b"[XXX]"), "not this model's vocabulary"),
        ("pytorch_model.bin", None, "cannot get model.safetensors or pytorch_model.bin"),
        ("pytorch_model.bin", lambda data: data[:9000], "cut short"),
        ("pytorch_model.bin", lambda _: b"version https://git-lfs", "cut short"),
        ("model.safetensors", lambda _: b"version https://git-lfs", "cut short"),
        ("config.json", lambda data: data[:20], "is damaged"),
        ("config.json", lambda data: data.replace(b'"bleurt"', b'"bert"'), "does not describe a BLEURT-20"),
        ("config.json", lambda data: data.replace(b'layers": 2', b'layers": 3'), "does not fit.*Missing"),
    ],
)
def test_other_folders_are_refused(folder, name, change, message):
    path = folder / name
    if change:
        path.write_bytes(change(path.read_bytes() if path.exists() else b""))
    else:
        path.unlink()
    with pytest.raises(UserError, match=message):
        Bleurt(str(folder))


def test_a_pickle_runs_no_code(folder):
    class Touch:
        def __reduce__(self):
            return Path.touch, (folder / "touched",)

    torch.save({"weight": Touch()}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="other than weights"):
        Bleurt(str(folder))
    assert not (folder / "touched").exists()
