import itertools
import math

import pytest
import torch
from architectures import build, encode
from tiny import sign_corpus

from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.ctc import GlossCtc, learn_glosses
from fairseq_divslt.text.vocabulary import BOS, Vocabulary

GLOSSES = Vocabulary.learn(["A B"], "words")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("ctc"))


def encoding(states, lengths):
    return {
        "encoder_out": [states],
        "encoder_padding_mask": [torch.arange(len(states)) >= torch.tensor(lengths)[:, None]],
    }


def test_the_loss_sums_every_alignment_and_passes_over_clips_that_have_none():
    torch.manual_seed(0)
    ctc, states = GlossCtc(5, GLOSSES), torch.randn(4, 5, 5, requires_grad=True)
    glosses, lengths = ["A B", "A A", "B", "", "A A"], [4, 3, 2, 4, 2]
    expected = []
    for clip in range(3):
        probabilities, total = ctc.output(states[:, clip]).softmax(1).tolist(), 0
        for path in itertools.product(range(len(GLOSSES)), repeat=lengths[clip]):
            if [symbol for symbol, _ in itertools.groupby(path) if symbol != BOS] == GLOSSES.encode(glosses[clip]):
                total += math.prod(probabilities[step][symbol] for step, symbol in enumerate(path))
        expected.append(-math.log(total))
    losses = ctc(encoding(states, lengths), glosses)
    assert losses.tolist() == pytest.approx([*expected, 0, 0], abs=1e-5)
    losses.sum().backward()
    assert states.grad[:, :3].any() and not states.grad[:, 3:].any()


def test_errors_are_counted_after_repeats_blanks_and_padding_are_dropped():
    ctc, (a, b) = GlossCtc(6, GLOSSES), GLOSSES.encode("A B")
    ctc.output = torch.nn.Identity()
    encoded = encoding(torch.eye(6)[torch.tensor([[a, a, BOS, a, b], [b, b, a, a, a], [a] * 5]).T], [5, 2, 5])
    assert ctc.recognise(encoded) == [["A", "A", "B"], ["B"], ["A"]]
    assert ctc.count_errors(encoded, ["A B", "B NEW A", ""]) == (3, 5)


def test_it_is_added_to_stage_1_by_its_weight_and_to_stage_2_by_beta(data):
    def loss(flags):
        sign = build(data, "sign_transformer", f"--reference-strategy first {flags}")
        batch = sign.batch()
        ctc = sign.model.ctc(encode(sign, batch), batch["glosses"]).detach()
        return sign.criterion(sign.model, batch)[0].item(), ctc, (batch["references"] != 1).sum(1)

    for flags, share in (("", None), ("--criterion max_reward_rl --rl-beta 0.75", 0.25)):
        (low, ctc, tokens), (high, _, _) = (loss(f"{flags} --ctc-weight {weight}") for weight in (1, 3))
        assert ctc.sum() > 1
        assert high - low == pytest.approx(2 * (share * ctc / tokens if share else ctc).sum().item(), rel=1e-3)


def test_a_stage_may_add_the_layer_keep_it_or_drop_it_but_not_take_one_of_other_glosses(data):
    plain, first, second = (build(data, "nslt", f"--ctc-weight {weight}").model for weight in (0, 1, 1))
    first.ctc.output.weight.data += 1
    fresh = second.ctc.output.weight.clone()
    second.load_state_dict(plain.state_dict())
    assert torch.equal(second.ctc.output.weight, fresh)
    second.load_state_dict(first.state_dict())
    assert torch.equal(second.ctc.output.weight, fresh + 1)
    plain.load_state_dict(first.state_dict())
    assert torch.equal(plain.decoder.query.weight, first.decoder.query.weight)
    second.ctc = GlossCtc(16, Vocabulary.learn(["V W X Y Z"], "words"))
    with pytest.raises(UserError, match="another vocabulary"):
        second.load_state_dict(first.state_dict())


def test_clips_that_add_no_loss_are_named(caplog):
    clips = [Clip("", [], gloss=gloss, origin=f"row {n}") for n, gloss in enumerate(["A B", "A A", ""], 1)]
    ctc = GlossCtc(4, GLOSSES)
    ctc.check(clips, [2, 2, 2])
    assert "have no glosses, and add no CTC loss: row 3" in caplog.text
    assert "1 clips have more glosses than the encoder has states for them, and add no CTC loss: row 2" in caplog.text
    with pytest.raises(UserError, match="--temporal-blocks"):
        ctc.check(clips, [1, 1, 1])


def test_it_is_refused_where_there_is_nothing_to_recognise(data, tmp_path):
    with pytest.raises(UserError, match="no training clip has any"):
        learn_glosses(Corpus(data).spec, [Clip("1", ["text"])])
    with pytest.raises(UserError, match="this corpus's input"):
        build(sign_corpus(tmp_path, "gloss"), "nslt", "--ctc-weight 1")
    with pytest.raises(UserError, match="at least 0"):
        build(data, "nslt", "--ctc-weight -1")
