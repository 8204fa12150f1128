"""Against transformers and SentencePiece, on a small stand-in that is saved as the released mBARTs are."""

import json
import random
import shutil

import pytest
import torch
import transformers
from architectures import TINY, encode, log_of
from mbart_stand_in import WORDS, splitter
from support import QUIET, SIGN
from tiny import Sign, sign_corpus

from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.pretrained_pieces import MbartPieces
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD, SPECIALS, UNK, Vocabulary

REFERENCES = ["Morgen regnet es im Süden.", "Heute Schnee", "Im Norden weht der Wind morgen schwach"]
DECODER = "--mbart-init decoder --activation-fn gelu --positions learned --attention-heads 4"


@pytest.fixture(scope="module")
def data(mbart, tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("corpus")
    sign_corpus(folder, references=REFERENCES)
    splits = " ".join(f"--{split} {split}.csv" for split in ("train", "valid", "test"))
    vocabulary = f"--vocab mbart --pretrained-mbart {mbart}"
    run(f"divslt prepare table {splits} --lang de --input features {vocabulary} --out cut", cwd=folder)
    return folder / "cut"


def start(data, mbart, flags, name="sign_transformer"):
    sign = Sign(data, f"--pretrained-mbart {mbart} {flags}", TINY[name])
    sign.model.eval()
    return sign


def reference(mbart, sign, **config):
    """The model and the tokenizer in transformers, and the ids there of our symbols."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(mbart, src_lang="de_DE", tgt_lang="de_DE")
    ids = torch.tensor(tokenizer.convert_tokens_to_ids(sign.task.spec.vocabulary.symbols))
    return transformers.MBartForConditionalGeneration.from_pretrained(mbart, **config).eval(), tokenizer, ids


def test_the_vocabulary_is_the_pieces_that_mbart_makes_of_the_corpus(mbart):
    draw, pieces = random.Random(1), splitter(mbart)
    lines = ["".join(draw.choices([*WORDS[:8], *WORDS[-3:], " ", " ", "n"], k=9)).strip() for _ in range(50)]
    vocabulary = Vocabulary(
        json.loads(json.dumps(Vocabulary.cut_from_mbart(lines, MbartPieces.load(str(mbart))).stored))
    )
    expected = [pieces.encode(line, out_type=str) for line in lines]
    assert [[vocabulary.symbols[index] for index in vocabulary.encode(line)] for line in lines] == expected
    assert set(vocabulary.symbols) == {*SPECIALS, *(piece for line in expected for piece in line)}
    assert [vocabulary.decode(vocabulary.encode(line)) for line in lines] == [" ".join(x.split()) for x in lines]
    assert UNK in vocabulary.encode("quark")
    assert len(Vocabulary.cut_from_mbart(lines, MbartPieces.load(str(mbart)), 5)) == len(SPECIALS) + 5


@pytest.mark.parametrize(("kind", "cure"), [("mbart", "cannot load mBART from"), ("words", "Give both")])
def test_prepare_refuses_a_wrong_mbart_before_it_reads_the_corpus(tmp_path, kind, cure):
    with pytest.raises(UserError, match=cure):
        options = PrepareOptions("table", "de", "video", vocabulary=kind, mbart=str(tmp_path))
        prepare_corpus({"train": tmp_path / "missing.csv"}, options, tmp_path / "data")


def test_text_that_mbart_lacks_or_reserves_stays_text(mbart):
    lines = ["es ∞ regnet 7", "</s> de_DE <mask> <unk>"]
    vocabulary = Vocabulary.cut_from_mbart(lines, MbartPieces.load(str(mbart)))
    assert [vocabulary.decode(vocabulary.encode(line)) for line in lines] == lines
    assert min(index for line in lines for index in vocabulary.encode(line)) > UNK


@pytest.mark.fairseq
@pytest.mark.parametrize("layers", [3, 2])
def test_the_decoder_gives_the_logits_that_transformers_does(data, mbart, layers):
    sign = start(data, mbart, f"{DECODER} --decoder-layers {layers}")
    model, tokenizer, ids = reference(mbart, sign, decoder_layers=layers)
    assert len(ids) < len(tokenizer) - 26
    batch = sign.batch()
    encoded, texts = encode(sign, batch), batch["references"]
    clips = torch.repeat_interleave(batch["reference_counts"])
    labels = tokenizer(text_target=[sign.task.spec.vocabulary.decode(text) for text in texts.tolist()], padding=True)
    expected = model(
        encoder_outputs=(encoded["encoder_out"][0].transpose(0, 1)[clips],),
        attention_mask=~encoded["encoder_padding_mask"][0][clips],
        labels=torch.tensor(labels["input_ids"]),  # each ends in the language code, which becomes the first input
    ).logits[:, :-1, ids]
    torch.testing.assert_close(
        sign.model.token_logits(encoded, texts, clips), expected[texts != PAD], atol=1e-4, rtol=0
    )

    search = sign.model.start_decoding(sign.model.encoder.reorder_encoder_out(encoded, clips))
    lprobs = search.advance(torch.cat([torch.full_like(texts[:, :1], EOS), texts[:, :-1]], 1)[:, None])[:, 0]
    torch.testing.assert_close(lprobs[texts != PAD], expected[texts != PAD].log_softmax(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["nslt", "tspnet"])
def test_embeddings_alone_change_nothing_else(data, mbart, name):
    plain, sign = (start(data, mbart, f"--mbart-init {part}", name) for part in ("none", "embeddings"))
    model, _, ids = reference(mbart, sign)
    assert torch.equal(sign.model.decoder.embed_tokens.weight, model.get_input_embeddings().weight[ids])
    pairs = zip(sign.model.named_parameters(), plain.model.parameters(), strict=True)
    assert [key for (key, ours), other in pairs if not torch.equal(ours, other)] == ["decoder.embed_tokens.weight"]


def test_pre_training_reads_masked_sentences_with_mbarts_encoder(data, mbart):
    sign = start(data, mbart, f"{DECODER} --criterion vision_language_pretraining")
    model, tokenizer, ids = reference(mbart, sign)
    ids[BOS] = tokenizer.mask_token_id
    texts = sign.batch()["references"].index_fill(1, torch.tensor(0), BOS)
    expected = model.get_encoder()(ids[texts], texts != PAD).last_hidden_state
    found = sign.criterion.eval().text_encoder(texts)["encoder_out"][0].transpose(0, 1)
    torch.testing.assert_close(found[texts != PAD], expected[texts != PAD], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("flags", "name", "cure"),
    [
        ("--mbart-init decoder", "gaslt", "give --activation-fn gelu --positions learned"),
        ("--mbart-init embeddings --embed-dim 8", "nslt", "give --embed-dim 16"),
        ("--mbart-init decoder", "nslt", "--mbart-init embeddings"),
        (f"{DECODER} --decoder-layers 4", "gaslt", "Lower --decoder-layers"),
        ("--mbart-init embeddings --pretrained-mbart /no/such/folder", "nslt", "cannot load mBART from /no/such"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cure(data, mbart, flags, name, cure):
    with pytest.raises(UserError, match=cure):
        start(data, mbart, flags, name)


def test_other_data_and_other_models_are_refused(data, mbart, tmp_path):
    with pytest.raises(UserError, match="--vocab mbart"):
        start(data.parent / "data", mbart, DECODER)
    other = shutil.copytree(mbart, tmp_path / "other")
    config = json.loads((mbart / "config.json").read_text())
    for change, reason in (
        ({"scale_embedding": False}, "unscaled"),
        ({"model_type": "bart"}, "of type bart"),
        ({"decoder_layers": 4}, "it lacks model.decoder.layers.3"),
    ):
        (other / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(UserError, match=reason):
            start(data, other, DECODER)
    for name in ("tokenizer.json", "sentencepiece.bpe.model"):
        (other / name).unlink()
    with pytest.raises(UserError, match="cannot load mBART"):
        MbartPieces.load(str(other))


@pytest.mark.fairseq
def test_the_checkpoint_translates_without_mbart(data, mbart, tmp_path, run):
    shutil.copytree(mbart, tmp_path / "mbart")
    training = run(
        f"fairseq-train {data} {SIGN} {QUIET} {TINY['sign_transformer']} {DECODER} --pretrained-mbart mbart "
        "--criterion multi_ref_cross_entropy --optimizer adam --lr 1e-3 --batch-size 6 --max-epoch 1",
        cwd=tmp_path,
    )
    assert "loaded the decoder from mbart" in log_of(training)
    shutil.rmtree(tmp_path / "mbart")
    generate = f"fairseq-generate {data} {SIGN} {QUIET} --path checkpoints/checkpoint_best.pt --max-len-b 4"
    run(f"{generate} --results-path .", cwd=tmp_path)
    assert {clip.target for clip in read_generated(tmp_path / "generate-test.txt").values()} == {
        "morgen regnet es im süden"
    }
