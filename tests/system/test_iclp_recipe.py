"""The ICLP paper's recipe, for one update a model, on miniatures in the releases' layouts."""

import shlex
from collections import Counter

import pytest
import torch
from simul_runs import instances
from support import ROOT
from text_miniatures import ENGLISH, TRANSLATED, write_releases
from tiny import TRANSFORMER

from fairseq_divslt.storage.tables import read_table


@pytest.mark.parametrize(("lang", "labels", "ahead", "copies"), [("de", "bert", 2, 3), ("ja", "lstm", 1, 6)])
@pytest.mark.slow
def test_the_recipe_goes_from_the_releases_to_the_papers_curves(run, tmp_path, bert, lang, labels, ahead, copies):
    out = tmp_path / "the results"
    arguments = [ROOT / "examples/iclp-paper/run.sh", *write_releases(tmp_path / "the releases", lang), out]
    if lang == "ja":
        arguments += [tmp_path / f"the releases/iwslt/IWSLT17.TED.tst2015.en-ja.{code}.xml" for code in ("en", "ja")]
    settings = {
        **{"DEVICE": "cpu", "KS": "2", "LOOK_AHEADS": str(ahead), "LABEL_MODELS": labels, "BERT": str(bert)},
        "TRAIN_FLAGS": "--max-update 1 --num-workers 0 --cpu",
        "TRANSLATOR_FLAGS": TRANSFORMER.removeprefix("--arch transformer") + " --max-target-positions 40",
    }
    run(shlex.join(map(str, arguments)), env=settings)

    for code, lines in (("en", ENGLISH), (lang, TRANSLATED[lang])):
        assert (out / f"text/wmt.{code}").read_text().splitlines()[: 3 * copies].count(lines[0]) == copies
    assert Counter(read_table(out / "test/results.tsv", ["policy"]).columns["policy"]) == {
        **{"Full sentence": 1, "Fixed words": 15, "Fixed subwords": 15, "wait-k": 1},
        **{f"ICLP {labels}, VP": 29, f"ICLP {labels}, VP and S": 29, f"Meaningful Unit, look-ahead {ahead}": 38},
    }
    first = instances(out / "test/wait-k/wait-k-2")[0]
    reference = TRANSLATED[lang][0] if lang == "de" else "犬が猫を見る。"
    assert (first["source"], first["reference"]) == (ENGLISH[0], f"{reference}\n")
    assert len(first["delays"]) == len(first["prediction"] if lang == "ja" else first["prediction"].split())
    cfg = torch.load(out / "wait-2/checkpoint_best.pt")["cfg"]
    assert cfg["checkpoint"]["finetune_from_model"] == str(out / "wait-2-wmt/checkpoint_best.pt")
    assert (cfg["optimization"]["lr"], cfg["optimization"]["update_freq"], cfg["model"].wait_k) == ([7e-4], [4], 2)
