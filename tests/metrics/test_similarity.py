import json
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertModel

from fairseq_divslt.cli import main


def test_the_command_gives_the_cosine_of_mean_states(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "sun", "rain", "wind", "today"]
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(words), **sizes)).eval()
    model.save_pretrained("encoder")
    Path("encoder/vocab.txt").write_text("\n".join(words))
    tokeniser = AutoTokenizer.from_pretrained("encoder")

    def cosine(*texts):
        vectors = (model(**tokeniser(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts)
        return 100 * torch.cosine_similarity(*vectors).item()

    for name, text in {"h1": "sun today", "h2": "wind", "r1": "Sun today!", "r2": "rain"}.items():
        Path(name).write_text(text)
    arguments = ["score", "--hyp", "h1", "h2", "--ref", "r1", "r2", "--lang", "en", "--json"]
    assert main([*arguments, "--similarity", "encoder"]) == 0
    scores = json.loads(capsys.readouterr().out)
    top, second = [100, cosine("sun today", "rain")], [cosine("wind", "sun today"), cosine("wind", "rain")]
    assert max(top[1], *second) < 99
    assert [scores[key] for key in ("sim_bm", "sim_mr", "rfsim_bm", "mrfsim")] == pytest.approx(
        [100, sum(top) / 2, (100 + max(second)) / 2, sum(top + second) / 4], abs=1e-3
    )
    assert "|sim:encoder|" in scores["signature"]
    assert "bleurt_bm" not in scores
