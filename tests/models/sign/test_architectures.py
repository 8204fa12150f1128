import itertools
import shutil

import pytest
import sacrebleu
import torch
from architectures import TINY, build, demo_corpus, encode, held_out, log_of, train
from fairseq.sequence_generator import SequenceGenerator
from support import QUIET, SIGN
from tiny import Sign, sign_corpus

from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.decoding import sampling
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import normalise

every_architecture = pytest.mark.parametrize("name", TINY)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return {kind: sign_corpus(tmp_path_factory.mktemp(kind), kind) for kind in ("gloss", "features", "video")}


@every_architecture
@pytest.mark.parametrize("kind", ["gloss", "features", "video"])
def test_a_clip_translates_the_same_alone_and_in_a_batch(corpus, name, kind):
    sign = build(corpus[kind], name, "--temporal-blocks 1" * (kind == "video"))
    generator = Generator(BeamSettings(4, 2, 0.5), sign.task.spec.vocabulary.decode, top=3, max_length_b=5)
    batch = sign.batch()
    for index, together in enumerate(generator.generate([sign.model], batch)):
        (alone,) = generator.generate([sign.model], sign.batch([index]))
        assert [h["tokens"].tolist() for h in alone] == [h["tokens"].tolist() for h in together]
        assert [h["score"] for h in alone] == pytest.approx([h["score"] for h in together], abs=1e-4)
    states = (~encode(sign, batch)["encoder_padding_mask"][0]).sum(1)
    assert sign.model.encoder.output_lengths(batch["net_input"]["src_lengths"]).tolist() == states.tolist()


@every_architecture
def test_our_beam_search_finds_what_fairseqs_does(corpus, name):
    sign = build(corpus["gloss"], name)
    batch, search = sign.batch(), BeamSettings(3)
    ours = Generator(search, str, keep_repeats=True, temperature=0.8, max_length_b=6).generate([sign.model], batch)
    stock = SequenceGenerator([sign.model], sign.task.target_dictionary, 3, max_len_b=6, temperature=0.8)
    for found, expected in zip(ours, stock.generate([sign.model], batch), strict=True):
        assert [h["tokens"].tolist() for h in found] == [h["tokens"].tolist() for h in expected]
        assert [h["score"] for h in found] == pytest.approx([h["score"].item() for h in expected], abs=1e-4)


def test_recurrent_samples_are_drawn_without_dropout_from_the_distribution_that_stage_2_trains(corpus):
    sign = build(corpus["features"], "nslt", "--criterion max_reward_rl --dropout 0.5")
    encoded = encode(sign, sign.batch([0, 1]))
    drawn = sampling.sample(sign.model.start_decoding(encoded), 4000, 2)
    for clip, samples in enumerate(drawn):
        distinct, counts = samples.unique(dim=0, return_counts=True)
        own = sign.model.encoder.reorder_encoder_out(encoded, torch.tensor([clip]))
        expected = sign.criterion._log_probabilities(sign.model, own, distinct[None])[0].exp()
        torch.testing.assert_close(counts / 4000, expected, atol=0.025, rtol=0)


@every_architecture
def test_grouped_references_give_the_gradient_of_pairs(corpus, name):
    gradients = []
    for strategy in ("grouped", "pairs"):
        sign = build(corpus["features"], name, f"--reference-strategy {strategy} --ctc-weight 0.5")
        loss, size, _ = sign.criterion(sign.model, sign.batch())
        gradients.append(sign.gradient(loss / size))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@every_architecture
def test_stage_2_freezes_what_it_gives_no_gradient_as_distributed_training_needs(corpus, name):
    sign = build(corpus["features"], name, "--criterion max_reward_rl --ctc-weight 1")
    sign.criterion(sign.model, sign.batch())[0].backward()
    trained = itertools.chain(sign.model.named_parameters(), sign.criterion.named_parameters())
    assert not [key for key, p in trained if p.requires_grad and (p.grad is None or not p.grad.isfinite().all())]


def test_features_in_half_precision_train(corpus):
    sign = build(corpus["features"], "nslt", "--criterion max_reward_rl --rl-beta 0.5 --ctc-weight 1")
    batch = sign.batch()
    batch["net_input"]["src_tokens"] = batch["net_input"]["src_tokens"].half()
    sign.model.half()
    assert sign.gradient(sign.criterion(sign.model, batch)[0]).isfinite().all()


def test_both_stages_run_under_the_commands_and_the_checkpoint_stands_alone(tmp_path, run):
    name = "nslt"
    data = sign_corpus(tmp_path / "first")
    train = f"fairseq-train {data} {SIGN} {QUIET} {TINY[name]} --optimizer adam --lr 1e-3 --batch-size 3 --max-epoch 1"
    stage1 = log_of(run(f"{train} --criterion multi_ref_cross_entropy --ctc-weight 1 --save-dir one", cwd=tmp_path))
    assert '"train_ctc_loss"' in stage1 and '"valid_gloss_wer"' in stage1
    stage2 = f"{train} --criterion max_reward_rl --finetune-from-model one/checkpoint_best.pt --save-dir two"
    assert '"train_reward"' in log_of(run(stage2, cwd=tmp_path))

    shutil.rmtree(tmp_path / "first")
    other = sign_corpus(tmp_path / "other", clips=(1, 1, 2))
    run(
        f"fairseq-generate {other} {SIGN} {QUIET} --path one/checkpoint_best.pt:two/checkpoint_best.pt --beam 4 "
        "--diverse-beam-groups 4 --nbest 3 --max-len-b 5 --results-path .",
        cwd=tmp_path,
    )
    assert [len(set(clip.hypotheses)) for clip in read_generated(tmp_path / "generate-test.txt").values()] == [3, 3]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tspnet", "--windows 8;12"),
        ("tspnet", "--windows 0,4"),
        ("tspnet", "--windows 8,100000"),
        ("tspnet", "--window-stride 9"),
        ("gaslt", "--neighbours 0"),
        ("nslt", "--encoder-layers 0"),
        ("sign_transformer", "--attention-heads 3"),
    ],
)
def test_impossible_settings_are_refused(corpus, name, flags):
    with pytest.raises(UserError, match=flags.split()[0][:8]):
        build(corpus["features"], name, flags)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return demo_corpus(tmp_path_factory.mktemp("demo"))


@every_architecture
@pytest.mark.slow
def test_it_learns_the_demo_corpus(demo, name):
    layers = "--encoder-layers 1 --decoder-layers 1"
    flags = f"--no-augment --embed-dim 48 {layers} --label-smoothing 0 --reference-strategy first --cnn-slice 0"
    sign = Sign(demo, flags, TINY[name].replace("2,4,6", "8,12,16"))
    train(sign, 500 if name in ("nslt", "gaslt") else 300, 5e-3)  # these two learn more slowly
    batch, decode = held_out(sign), sign.task.spec.vocabulary.decode
    found = Generator(BeamSettings(1), decode, max_length_b=15).generate([sign.model], batch)
    translations = [decode(hypotheses[0]["tokens"].tolist()) for hypotheses in found]
    references = [[normalise(texts[0]) for texts in batch["reference_texts"]]]
    bleu, shuffled = (sacrebleu.corpus_bleu(translations[n:] + translations[:n], references).score for n in (0, 1))
    assert bleu > max(80, shuffled + 30)  # the sentences share a template, so shuffled clips score about 40
