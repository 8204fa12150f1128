import itertools
import math

import pytest
import sacrebleu
import torch
from tiny import Sign, sign_corpus

from fairseq_divslt.decoding import sampling
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, PAD

pytestmark = pytest.mark.fairseq

REFERENCES = ["a b", "b b a"]
RL = "--criterion max_reward_rl --rl-max-length 2 --dropout 0"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("rl"), "gloss", (1, 1, 1), REFERENCES)


def enumerate_model(sign, temperature=1.0):
    """Every sample of at most two tokens, with its probability and reward, by fairseq's forward pass and sacreBLEU."""
    vocabulary, source = sign.task.spec.vocabulary, sign.batch()["net_input"]
    tokens = [token for token in range(len(vocabulary)) if token != PAD]
    samples = [[EOS, PAD], *([first, second] for first in tokens if first != EOS for second in tokens)]
    probabilities, rewards = [], []
    for sample in samples:
        logits = sign.model(source["src_tokens"], source["src_lengths"], torch.tensor([[EOS, sample[0]]]))[0][0]
        steps = (logits / temperature).index_fill(1, torch.tensor(PAD), -math.inf).softmax(1)
        probabilities.append(math.prod(steps[n, token] for n, token in enumerate(sample) if token != PAD))
        text = vocabulary.decode(sample).replace("<unk>", "unknown")
        rewards.append(max(sacrebleu.sentence_bleu(text, [reference]).score for reference in REFERENCES) / 100)
    return samples, torch.stack(probabilities), torch.tensor(rewards)


@pytest.mark.parametrize(
    ("baseline", "count", "temperature"), [("none", 1, 1.0), ("greedy", 1, 1.0), ("mean", 2, 1.0), ("none", 1, 0.7)]
)
def test_the_estimators_mean_is_the_exact_gradient(data, monkeypatch, baseline, count, temperature):
    sign = Sign(data, f"{RL} --rl-baseline {baseline} --rl-samples {count} --rl-temperature {temperature}")
    samples, probabilities, rewards = enumerate_model(sign, temperature)
    assert probabilities.sum().item() == pytest.approx(1)
    exact = sign.gradient(-(probabilities * rewards).sum())

    really_sample, batch, mean_loss = sampling.sample, sign.batch(), 0
    for draw in itertools.combinations_with_replacement(range(len(samples)), count):
        drawn = torch.tensor([[samples[index] for index in draw]])
        monkeypatch.setattr(
            sampling, "sample", lambda *args, greedy=False, d=drawn: really_sample(*args, greedy) if greedy else d
        )
        orders = len(set(itertools.permutations(draw)))
        mean_loss += orders * probabilities[list(draw)].prod().item() * sign.criterion(sign.model, batch)[0]
    assert exact.norm() > 0.05
    torch.testing.assert_close(sign.gradient(mean_loss), exact, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_samples_come_from_the_distribution_that_is_trained(data, temperature):
    sign = Sign(data, RL)
    samples, probabilities, _ = enumerate_model(sign, temperature)
    source = sign.batch()["net_input"]
    encoded = sign.model.encoder(source["src_tokens"], source["src_lengths"])
    (drawn,) = sampling.sample(sign.model.start_decoding(encoded, temperature), 20000, 2).tolist()
    assert [drawn.count(sample) / 20000 for sample in samples] == pytest.approx(probabilities.tolist(), abs=0.012)


def test_beta_mixes_in_the_cross_entropy(data):
    def loss(flags):
        sign = Sign(data, flags)
        total, size, _ = sign.criterion(sign.model, sign.batch())
        return total.item() / size

    assert loss(f"{RL} --rl-beta 0.25") == pytest.approx(0.75 * loss("--dropout 0") + 0.25 * loss(RL), abs=1e-5)


@pytest.mark.parametrize("lang", ["zh", "und"])
def test_chinese_is_rewarded_by_characters_whatever_its_code(tmp_path, monkeypatch, lang):
    sign = Sign(sign_corpus(tmp_path, "gloss", (1, 1, 1), ["今天下雨。", "明天下大雨"], lang), f"{RL} --rl-samples 2")
    drawn = torch.tensor([[[*sign.task.spec.encode("今天下雨"), EOS]] * 2])
    monkeypatch.setattr(sign.task.spec.vocabulary, "decode", lambda tokens: "明天下雨")
    monkeypatch.setattr(sampling, "sample", lambda *args: drawn)
    best = max(sacrebleu.sentence_bleu("明天下雨", [r], tokenize="char").score for r in ("今天下雨", "明天下大雨"))
    assert sign.criterion(sign.model, sign.batch())[2]["reward"] == pytest.approx(best / 100)


@pytest.mark.parametrize("flags", ["--rl-samples 1", "--rl-beta 1.5", "--rl-temperature 0"])
def test_impossible_settings_are_refused(data, flags):
    with pytest.raises(UserError, match=flags.split()[0]):
        Sign(data, f"{RL} {flags}")


def test_under_autocast_every_parameter_gets_a_gradient(data, monkeypatch):
    """Some versions of torch keep the casts that sampling makes without a gradient, and train on those."""
    sign, events = Sign(data, RL), []
    clear, really_sample = torch.clear_autocast_cache, sampling.sample
    monkeypatch.setattr(torch, "clear_autocast_cache", lambda: events.append("clear") or clear())
    monkeypatch.setattr(sampling, "sample", lambda *args: events.append("sample") or really_sample(*args))
    sign.model.decoder.register_forward_pre_hook(lambda *_: events.append("train"))
    with torch.autocast("cpu"):
        loss = sign.criterion(sign.model, sign.batch())[0]
    loss.backward()
    assert not [name for name, parameter in sign.model.named_parameters() if parameter.grad is None]
    assert events[:3] == ["sample", "clear", "train"]


def test_a_clips_samples_are_cut_by_its_own_references_and_not_by_its_batch_mates(tmp_path, monkeypatch):
    sign = Sign(sign_corpus(tmp_path, "gloss", (2, 1, 1)), "--criterion max_reward_rl --rl-samples 2")
    batch, word, lengths = sign.batch(), sign.task.spec.encode("a")[0], []
    batch["reference_texts"] = [["a"], ["a", "a a a a a"]]
    monkeypatch.setattr(sampling, "sample", lambda decoder, samples, cap: torch.full((2, samples, cap), word))
    monkeypatch.setattr(
        sign.criterion, "_log_probabilities", lambda *args: lengths.append((args[2] != PAD).sum(2).tolist()) or 0
    )
    sign.criterion(sign.model, batch)
    assert lengths == [[[3, 3], [9, 9]]]  # half as many again as 2 and 6 tokens, with the end of sentence
