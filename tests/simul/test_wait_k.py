import pytest
import torch
from simul_runs import AGENT, instances
from support import QUIET
from tiny import source_batch, stock_transformer

from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.decoding.transformer import TransformerDecoder, encode
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS, PAD

WAIT = "--arch wait_k_transformer --dropout 0"


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("flags", ["", "--encoder-normalize-before --decoder-normalize-before"])
@torch.no_grad()
def test_the_training_mask_gives_the_logits_of_reading_and_writing_step_by_step(k, flags):
    model, _ = stock_transformer(f"{WAIT} --wait-k {k} {flags}")
    batch, targets = source_batch([4, 8, 6]), torch.randint(4, 12, (3, 7))  # padded at the start, as fairseq does
    targets[:, 0] = EOS
    trained = model.train()(**batch, prev_output_tokens=targets)[0].log_softmax(2)
    for source, target, expected in zip(batch["src_tokens"], targets, trained, strict=True):
        source = source[source != PAD][None]
        decoder = TransformerDecoder(model.decoder, encode(model.encoder, source, True), waits=torch.tensor([k]))
        for step in range(len(target)):
            torch.testing.assert_close(decoder.advance(target[None, None, [step]])[0, 0, 0], expected[step])
            read = encode(model.encoder, source[:, : k + step], one_way=True)  # the rest is not even there
            again = TransformerDecoder(model.decoder, read, waits=torch.tensor([k]))
            torch.testing.assert_close(again.advance(target[None, None, : step + 1])[0, 0, -1], expected[step])


@pytest.mark.parametrize(("flags", "expected"), [("", {2}), ("--multi-path", {1, 2, 3, 4, 5})])
def test_k_is_the_flags_or_else_drawn_for_each_training_batch(flags, expected):
    model, _ = stock_transformer(f"{WAIT} --wait-k 2 {flags}")

    def seen_at_the_first_step():
        attention = model(**source_batch([5]), prev_output_tokens=torch.tensor([[EOS, 4]]))[1]["attn"][0]
        return int((attention[0, 0] > 0).sum())

    model.train()
    assert {seen_at_the_first_step() for _ in range(40)} == expected
    model.eval()
    assert {seen_at_the_first_step() for _ in range(10)} == {2}


def test_the_agent_writes_what_fairseq_generate_does_and_each_word_once_its_end_is_known(
    folder, run, translator, tmp_path
):
    checkpoint = "wait/checkpoint_last.pt"
    limits = "--mt-max-len-a 0 --mt-max-len-b 40"
    run(f"{AGENT} --mt-checkpoint {checkpoint} --segmenter wait-k {limits} --source test.en --target test.xx "
        f"--mt-target-tokenizer none --output {tmp_path}", folder)  # fmt: skip
    run(f"fairseq-generate bin --user-dir fairseq_divslt --path {checkpoint} --beam 1 --max-len-b 40 {QUIET} "
        f"--results-path {tmp_path}", folder)  # fmt: skip
    generated, encode_words = read_generated(tmp_path / "generate-test.txt"), translator.model.source.encode
    for index, line in enumerate(instances(tmp_path)):
        pieces, words = generated[index].hypotheses[0].split(), line["source"].split()
        expected = "".join(pieces).replace("▁", " ").split()
        whole = len(expected) - 1 if len(pieces) == 40 else None  # where fairseq's limit cuts, we go on
        assert line["prediction"].split()[:whole] == expected[:whole]
        # Step t, counted from 0, needs 3 + t source tokens. A word is out once the step after its last is taken.
        ends = [t for t in range(1, len(pieces) + 1) if t == len(pieces) or pieces[t][0] == "▁"]
        ends = [t for t in ends if pieces[t - 1] != "▁"][:whole]
        read = [len(encode_words(" ".join(words[:n]))) for n in range(len(words))]
        assert line["delays"][:whole] == [
            next((n for n, have in enumerate(read) if have >= 3 + t), len(words)) for t in ends
        ]


@pytest.mark.parametrize("flags", ["", "--wait-k 0", "--wait-k 2 --cross-self-attention"])
def test_a_model_that_cannot_wait_is_refused(flags):
    with pytest.raises(UserError, match="wait-k"):
        stock_transformer(f"{WAIT} {flags}")
