import json
import shutil

import pytest
import torch
from architectures import TINY, build, demo_corpus, encode, held_out, log_of, train
from support import QUIET, SIGN
from tiny import SMALL, Sign, sign_corpus
from torch.nn import functional

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD

PRETRAIN = "--criterion vision_language_pretraining --text-encoder-layers 1"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("pretraining"))


def clip_vectors(sign, batch):
    encoded = encode(sign, batch)
    states, padding = encoded["encoder_out"][0], encoded["encoder_padding_mask"][0]
    return sign.criterion.clip_head(torch.stack([states[~row, clip].mean(0) for clip, row in enumerate(padding)]))


def cosines(sign, batch, texts):
    """Each sentence is encoded alone."""
    vectors = []
    for text in texts:
        tokens = torch.tensor([[*sign.task.spec.encode(text), EOS]])
        states = sign.criterion.text_encoder(tokens, torch.tensor([tokens.size(1)]))["encoder_out"][0]
        vectors.append(sign.criterion.text_head(states[:, 0].mean(0)))
    return functional.cosine_similarity(clip_vectors(sign, batch)[:, None], torch.stack(vectors), 2)


def contrastive(sign, batch):
    return sign.criterion(sign.model, batch)[2]["contrastive_loss"]


@pytest.mark.parametrize("name", ["nslt", "sign_transformer"])
def test_one_to_one_is_the_symmetric_loss_of_clip(data, name):
    sign = build(data, name, f"{PRETRAIN} --reference-strategy first")
    batch = sign.batch()
    scores = cosines(sign, batch, [texts[0] for texts in batch["reference_texts"]]) / 0.07
    both = [functional.cross_entropy(side, torch.arange(6), reduction="sum") for side in (scores, scores.T)]
    torch.testing.assert_close(contrastive(sign, batch), sum(both) / 2)


def test_one_to_many_takes_every_reference_as_a_positive_and_a_shared_sentence_as_no_negative(tmp_path):
    data = sign_corpus(tmp_path)
    rows = [json.loads(line) for line in (data / "train.jsonl").read_text().splitlines()][:3]
    for row, references in zip(rows, (["a b", "c d"], ["A, b."], ["e", "f e", "d"]), strict=True):
        row["references"] = references
    (data / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sign = build(data, "sign_transformer", PRETRAIN)
    batch = sign.batch()
    scores = cosines(sign, batch, ["a b", "c d", "a b", "e", "f e", "d"]) / 0.07
    text, clip = -scores.log_softmax(1), -scores.log_softmax(0)
    to_texts = text[0, :3].mean() + text[1, [0, 2]].mean() + text[2, 3:].mean()
    to_clips = (clip[:2, 0].mean() + clip[0, 1]) / 2 + clip[:2, 2].mean() + clip[2, 3:].mean()
    torch.testing.assert_close(contrastive(sign, batch), (to_texts + to_clips) / 2)


def test_the_decoder_restores_each_sentence_from_a_masked_copy_and_not_from_the_clip(data):
    sign = build(data, "sign_transformer", f"{PRETRAIN} --mask-ratio 0.5 --label-smoothing 0")
    batch, read = sign.batch(), []
    sign.criterion.text_encoder.register_forward_pre_hook(lambda module, inputs: read.append(inputs[0]))
    loss, _, log = sign.criterion(sign.model, batch)
    whole, masked = read
    words = (whole != PAD) & (whole != EOS)
    assert torch.equal(whole, batch["references"]) and torch.equal(masked[~words], whole[~words])
    assert ((masked == whole) | (masked == BOS)).all() and 0.3 < (masked[words] == BOS).float().mean() < 0.7

    by_sentence = []
    for text, source in zip(whole, masked, strict=True):
        text, source = text[text != PAD], source[source != PAD]
        logits, _ = sign.model.decoder(text.roll(1)[None], sign.criterion.text_encoder(source[None]))
        by_sentence.append(functional.cross_entropy(logits[0], text, reduction="none"))
    sentences = iter(by_sentence)
    by_clip = [torch.cat([next(sentences) for _ in range(count)]).mean() for count in batch["reference_counts"]]
    torch.testing.assert_close(loss - log["contrastive_loss"], sum(by_clip))


def test_retrieval_ranks_the_whole_split_in_any_batch_and_follows_training(tmp_path):
    data = sign_corpus(tmp_path, "gloss", (12, 1, 1))
    shutil.copy(data / "train.jsonl", data / "valid.jsonl")
    sign, counts = build(data, "sign_transformer", f"{PRETRAIN} --reference-strategy first"), []
    for updates in (1, 20):
        train(sign, updates, 1e-2)
        batch = held_out(sign)
        nearest = cosines(sign, batch, [texts[0] for texts in batch["reference_texts"]]).argmax(1)
        own = batch["reference_texts"]
        counts.append(sum(own[found][0] in own[clip] for clip, found in enumerate(nearest)))
        dataset = sign.task.dataset("valid")
        logs = [sign.task.valid_step(dataset.collater([dataset[n]]), sign.model, sign.criterion)[2] for n in range(12)]
        assert sum(log["retrieval"] for log in logs) == counts[-1]
    assert counts[0] < counts[1]


@pytest.mark.parametrize("flags", ["--mask-ratio 2", "--text-encoder-layers 0", "--best-checkpoint-metric bleu_mr"])
def test_impossible_settings_are_refused(data, flags):
    with pytest.raises(UserError, match=flags.split()[0]):
        Sign(data, f"{PRETRAIN} {flags}")


@pytest.mark.fairseq
def test_it_resumes_exactly_and_its_checkpoint_starts_stage_1(data, tmp_path, run):
    def weights(path):
        state = torch.load(tmp_path / path)
        return state["model"], state["criterion"]

    train = f"fairseq-train {data} {SIGN} {QUIET} {SMALL} --optimizer adam --batch-size 3"
    output = log_of(run(f"{train} {PRETRAIN} --lr 1e-2 --max-epoch 2 --save-dir whole", cwd=tmp_path))
    reports = [json.loads(line[line.index("{") :]) for line in output.splitlines() if '"valid_retrieval"' in line]
    assert float(reports[1]["valid_best_retrieval"]) == max(float(report["valid_retrieval"]) for report in reports)
    run(f"{train} {PRETRAIN} --lr 1e-2 --max-epoch 2 --restore-file whole/checkpoint1.pt --save-dir rest", cwd=tmp_path)
    torch.testing.assert_close(weights("rest/checkpoint2.pt"), weights("whole/checkpoint2.pt"), atol=0, rtol=0)

    stage1 = "--criterion multi_ref_cross_entropy --ctc-weight 1 --lr 1e-9 --max-epoch 1"
    run(f"{train} {stage1} --finetune-from-model whole/checkpoint2.pt --save-dir one", cwd=tmp_path)
    (before, _), (after, _) = weights("whole/checkpoint2.pt"), weights("one/checkpoint_best.pt")
    for key in ("encoder.layers.0.fc1.weight", "decoder.layers.0.fc1.weight"):
        torch.testing.assert_close(after[key], before[key])


@pytest.mark.slow
def test_held_out_clips_of_the_demo_corpus_retrieve_their_own_sentences(tmp_path):
    flags = f"{PRETRAIN} --no-augment --embed-dim 32 --encoder-layers 1 --decoder-layers 1"
    sign = Sign(demo_corpus(tmp_path), flags, TINY["sign_transformer"])
    train(sign, 200, 3e-3, clips=16)
    found = sign.task.valid_step(held_out(sign), sign.model, sign.criterion)[2]["retrieval"]
    assert found >= 14  # of 20 clips, each among 20 sentences that training never saw
