import shutil
from functools import cache

import pytest
import torch
import transformers
from fairseq.dataclass.configs import GenerationConfig
from text_stand_ins import FAMILIES, ROWS, text_corpus, text_stand_in
from tiny import Sign, sign_corpus

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.temporal import real_steps
from fairseq_divslt.models.sign.text_model import TextModelConfig, build_text_model
from fairseq_divslt.text.pretrained_model import TextModelSpec
from fairseq_divslt.text.vocabulary import EOS, PAD, SPECIALS, Vocabulary
from fairseq_divslt.translation import SignTranslator

ARCH = "--arch divslt_pretrained --embed-dim 8 --dropout 0"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Give a family's model, and a corpus of `kind` that is prepared for it."""
    model = cache(lambda family: text_stand_in(tmp_path_factory.mktemp(family), family))
    return cache(
        lambda family, kind="gloss": (model(family), text_corpus(tmp_path_factory.mktemp(kind), model(family), kind))
    )


def evaluated(data, flags=""):
    sign = Sign(data, f"--no-augment {flags}", ARCH)
    sign.model.eval()
    return sign


def assert_logits_equal_transformers(name, data, tolerance):
    """transformers splits the texts, adds its special tokens and shifts the labels itself, one pair at a time."""
    sign = evaluated(data, "--gloss-input pieces")
    batch, vocabulary = sign.batch(), sign.task.spec.vocabulary
    clips = torch.repeat_interleave(batch["reference_counts"])
    ours = sign.model.token_logits(sign.model.encode(batch["net_input"]), batch["references"], clips)

    spec = TextModelSpec.of(vocabulary)
    languages = {"src_lang": "de_DE", "tgt_lang": "de_DE"} if spec.model_type == "mbart" else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **languages)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    kept = [*spec.specials, *map(vocabulary.subwords.original, vocabulary.symbols[len(SPECIALS) :])]
    space = " " * type(tokenizer).__name__.startswith(("Bart", "Roberta", "ByT5"))  # the others add it themselves
    expected = []
    for gloss, *texts in ROWS:
        for text in texts:
            pair = tokenizer(space + gloss.lower(), text_target=text, return_tensors="pt")
            labels = pair["labels"][0].tolist()
            first = int(labels[0] in tokenizer.all_special_ids)  # BART's <s> or mBART-50's language is given
            expected.append(model(**pair).logits[0, first : labels.index(tokenizer.eos_token_id) + 1])
    expected = torch.cat(expected)[:, tokenizer.convert_tokens_to_ids(kept)]
    assert len(kept) < len(tokenizer)
    torch.testing.assert_close(ours, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_before_training_equal_transformers(stand_ins, family):
    assert_logits_equal_transformers(*stand_ins(family), 1e-5)


@pytest.mark.slow
def test_logits_of_t5_small_before_training_equal_transformers(tmp_path):
    assert_logits_equal_transformers("google-t5/t5-small", text_corpus(tmp_path, "google-t5/t5-small"), 1e-4)


@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "mbart"])
def test_the_search_gives_the_probabilities_of_training(stand_ins, family):
    sign = evaluated(stand_ins(family)[1])
    batch = sign.batch()
    encoded, texts = sign.model.encode(batch["net_input"]), batch["target"]
    expected = (sign.model.token_logits(encoded, texts, torch.arange(3)) / 0.7).log_softmax(1)
    decoder, previous = sign.model.start_decoding(encoded, 0.7), batch["net_input"]["prev_output_tokens"]
    stepped = torch.cat([decoder.advance(part[:, None]) for part in previous.tensor_split([1, 2], 1)], 2)[:, 0]
    torch.testing.assert_close(stepped[texts != PAD], expected)

    padded = torch.tensor([[PAD, PAD, EOS], [EOS, *texts[1, :2]], [PAD, EOS, texts[2, 0]]])
    after_gaps = sign.model.start_decoding(encoded, 0.7).advance(padded[:, None])[:, 0, -1]
    torch.testing.assert_close(after_gaps, stepped[[0, 1, 2], [0, 2, 1]])


@pytest.mark.fairseq
@pytest.mark.parametrize("family", ["t5", "mbart50"])
def test_fairseqs_own_generator_scores_its_samples_as_training_does(stand_ins, family):
    sign = evaluated(stand_ins(family)[1])
    sign.model.decoder.output_projection.weight.data[EOS] *= 0  # so that samples end at several lengths
    batch = sign.batch()
    generator = sign.task.build_generator([sign.model], GenerationConfig(sampling=True, beam=3, max_len_b=30))
    encoded, lengths = sign.model.encode(batch["net_input"]), set()
    for clip, hypotheses in enumerate(generator.generate([sign.model], batch)):
        for found in hypotheses:
            lprobs = sign.model.token_logits(encoded, found["tokens"][None], torch.tensor([clip])).log_softmax(1)
            expected = lprobs.gather(1, found["tokens"][:, None])[:, 0]
            torch.testing.assert_close(found["positional_scores"], expected, atol=1e-4, rtol=0)
            lengths.add(len(expected))
    assert len(lengths) > 2


@pytest.mark.parametrize("family", ["t5", "mbart"])
def test_a_gloss_starts_from_the_mean_embedding_of_its_spelling(stand_ins, family):
    name, data = stand_ins(family)
    sign = evaluated(data)
    pieces = transformers.AutoTokenizer.from_pretrained(name)("neg-wind", add_special_tokens=False, return_tensors="pt")
    embeddings = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).get_encoder().embed_tokens
    text, (gloss,) = sign.model.encoder.text, sign.task.spec.glosses.encode("neg-WIND")
    expected = embeddings(pieces["input_ids"][0]).mean(0)
    torch.testing.assert_close(text.gloss_embedding.weight[gloss] * text.input_scale, expected)


@pytest.mark.parametrize("kind", ["gloss", "features"])
@pytest.mark.parametrize("family", ["t5", "mbart50"])
def test_a_clip_is_encoded_alike_in_any_batch(stand_ins, family, kind):
    sign = evaluated(stand_ins(family, kind)[1])
    together = sign.model.encode(sign.batch()["net_input"])
    for clip in range(3):
        alone = sign.model.encode(sign.batch([clip])["net_input"])["encoder_out"][0][:, 0]
        torch.testing.assert_close(together["encoder_out"][0][~together["encoder_padding_mask"][0][clip], clip], alone)


@pytest.mark.parametrize("flags", ["--gloss-input pieces", ""])
def test_a_clip_without_glosses_gives_the_added_states(stand_ins, flags):
    encoder = evaluated(stand_ins("bart")[1], flags).model.encoder
    assert (
        encoder(torch.tensor([[EOS]]), torch.tensor([1]))["encoder_out"][0].isfinite().all(2).tolist() == [[True]] * 2
    )


@pytest.mark.parametrize("criterion", ["multi_ref_cross_entropy", "max_reward_rl --rl-baseline none --rl-beta 0.5"])
@pytest.mark.parametrize(("family", "kind"), [("mt5", "gloss"), ("mbart", "features")])
def test_both_stages_reach_every_weight(stand_ins, family, kind, criterion):
    sign = Sign(stand_ins(family, kind)[1], f"--criterion {criterion}", ARCH)
    sign.criterion(sign.model.train(), sign.batch())[0].backward()
    assert [name for name, weight in sign.model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize(
    ("parts", "frozen"),
    [
        ("embeddings", ("embed_tokens", "output_projection")),
        ("Encoder:1, decoder:2", ("text.transformer.block.0", "decoder.transformer.block")),
        ("decoder", ("decoder.transformer.block", "decoder.transformer.final")),
    ],
)
def test_parts_can_be_frozen(stand_ins, parts, frozen):
    model = Sign(stand_ins("t5")[1], f"--freeze-text '{parts}' --pretrained-text none", ARCH).model
    for name, weight in model.named_parameters():
        assert weight.requires_grad != any(part in name for part in frozen), name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--freeze-text encoder:3", "has only 2 layers"),
        ("--freeze-text encodr", "and not 'encodr'"),
        ("--gloss-input pieces --freeze-text embeddings,encoder,decoder", "nothing to train"),
        ("--ctc-weight 1", "use --arch mmtlb"),
        ("--mbart-init decoder", "--vocab pretrained"),
        ("--pretrained-text {bart}", "has other sizes"),
        ("--pretrained-text {data}", "cannot load the text model"),
    ],
)
def test_wrong_options_are_refused(stand_ins, flags, message):
    data = stand_ins("t5")[1]
    with pytest.raises(UserError, match=message):
        Sign(data, flags.format(bart=stand_ins("bart")[0], data=data), ARCH)


def test_data_of_another_vocabulary_is_refused(tmp_path):
    with pytest.raises(UserError, match="--vocab pretrained --pretrained-text NAME"):
        Sign(sign_corpus(tmp_path), "--pretrained-text NAME", ARCH)


def test_a_clip_longer_than_the_models_positions_is_refused(stand_ins):
    text = evaluated(stand_ins("bart")[1]).model.encoder.text
    text(torch.zeros(1, 62, 16), torch.ones(1, 62, dtype=torch.bool))
    with pytest.raises(UserError, match="63 steps, and it takes 62"):
        text(torch.zeros(1, 63, 16), torch.ones(1, 63, dtype=torch.bool))


def test_a_checkpoint_cannot_name_further_options_of_transformers(stand_ins):
    stored = Corpus(stand_ins("t5")[1]).spec.vocabulary.stored
    stored["text_model"]["sizes"]["attn_implementation"] = "someone/kernel"
    with pytest.raises(UserError, match="is damaged"):
        TextModelSpec.of(Vocabulary(stored))


def test_glosses_that_the_vocabulary_cannot_spell_are_not_read_as_pieces(tmp_path):
    task = Sign(sign_corpus(tmp_path, "gloss", references=["a b c d"])).task
    cfg = TextModelConfig(embed_dim=16, ffn_embed_dim=32, gloss_input="pieces")
    with pytest.raises(UserError, match="cannot spell 1 glosses, such as E"):
        build_text_model(cfg, task.spec, task.target_dictionary, task.spec.glosses)


def test_without_a_pretrained_model_it_is_a_new_transformer(tmp_path):
    task = Sign(sign_corpus(tmp_path, "gloss")).task
    cfg = TextModelConfig(embed_dim=16, ffn_embed_dim=32, encoder_layers=1, decoder_layers=1)
    encoder, decoder = (
        part.eval() for part in build_text_model(cfg, task.spec, task.target_dictionary, task.spec.glosses)
    )
    glosses, first = torch.tensor([[4, 5, 6], [5, EOS, 0]]), torch.full((2, 1), EOS)
    encoded = encoder.read_glosses(glosses, real_steps(torch.tensor([3, 2]), 3))
    alone = encoder.read_glosses(glosses[1:, :1], torch.ones(1, 1, dtype=torch.bool))
    torch.testing.assert_close(encoded["encoder_out"][0][:2, 1:], alone["encoder_out"][0])
    expected = decoder(first, encoded)[0].log_softmax(2)
    torch.testing.assert_close(decoder.start_decoding(encoded).advance(first[:, None])[:, 0], expected)


@pytest.mark.slow
def test_a_model_learns_and_then_translates_without_the_pretrained_one(run, tmp_path):
    name = text_stand_in(tmp_path / "my-t5")
    data = text_corpus(tmp_path, name)
    task = f"{data} --user-dir fairseq_divslt --task diverse_sign_translation"
    train = f"fairseq-train {task} {ARCH} --optimizer adam --batch-size 3 --num-workers 0 --disable-validation"
    run(
        f"{train} --criterion multi_ref_cross_entropy --label-smoothing 0 --reference-strategy first --lr 2e-2 "
        f"--max-epoch 50 --save-interval 50 --no-epoch-checkpoints --save-dir {tmp_path}/1"
    )
    shutil.rmtree(name)
    run(
        f"{train} --criterion max_reward_rl --lr 1e-5 --max-update 1 --freeze-text embeddings --pretrained-text none "
        f"--finetune-from-model {tmp_path}/1/checkpoint_last.pt --save-dir {tmp_path}/2"
    )
    run(f"divslt export {tmp_path}/1/checkpoint_last.pt {tmp_path}/2/checkpoint_last.pt --out {tmp_path}/model.pt")
    assert str(tmp_path).encode() not in (tmp_path / "model.pt").read_bytes()
    assert "my-t5" in (tmp_path / "model.md").read_text()
    translator, expected = SignTranslator(tmp_path / "model.pt"), [row[1] for row in ROWS]
    for consensus in (None, 0.2):
        assert [found[0].text for found in translator.translate([row[0] for row in ROWS], 3, consensus)] == expected
