import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu

from fairseq_divslt.cli import main

REFERENCES = [[f"tag {n} bringt viel regen im norden", f"im norden regnet es an tag {n}"] for n in range(12)]
GOOD = [[f"tag {n} bringt viel regen", f"im norden regnet es an tag {n % 3}"] for n in range(12)]
POOR = [[f"tag {n % 2} bringt viel sonne im norden", f"tag {n % 4} bringt viel sonne"] for n in range(12)]
ALIGNED = "--ref ref1 ref2 --lang de"


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Runs `divslt score` among aligned files, a prepared corpus and fairseq-generate's output for it."""
    monkeypatch.chdir(tmp_path)
    for name, clips in {"ref": REFERENCES, "good": GOOD, "poor": POOR}.items():
        for rank in (0, 1):
            Path(f"{name}{rank + 1}").write_text("".join(f"{texts[rank]}\n" for texts in clips))
        Path(name).mkdir()
        Path(name, "generate-valid.txt").write_text(
            "".join(
                f"T-{n}\t{REFERENCES[n][0]}\nD-{n}\t-0.1\t{clips[n][0]}\nD-{n}\t-0.2\t{clips[n][1]}\n"
                for n in reversed(range(12))
            )
        )
    for split, clips in {"valid": REFERENCES, "test": REFERENCES[::-1]}.items():
        rows = (f"{split}{n},G,{text}\n" for n, texts in enumerate(clips) for text in texts)
        Path(f"{split}.csv").write_text("id,gloss,text\n" + "".join(rows))
    splits = "--train test.csv --valid valid.csv --test test.csv"
    assert main(shlex.split(f"prepare table {splits} --lang de --input gloss --out data")) == 0

    def call(arguments, status=0):
        capsys.readouterr()
        assert main(["score", *shlex.split(arguments)]) == status
        return capsys.readouterr()[status]

    return call


def test_one_system_from_each_kind_of_input(score):
    scores = json.loads(score(f"--hyp good1 good2 {ALIGNED} --json"))
    keys = {"bleu_bm", "bleu_mr", "rouge_bm", "rouge_mr", "rfb_bm", "mrfb", "pwb", "signature"}
    assert scores.keys() == keys | {"clips", "ranks"}
    expected = sacrebleu.corpus_bleu([texts[0] for texts in GOOD], list(zip(*REFERENCES, strict=True)))
    assert scores["bleu_mr"] == pytest.approx(expected.score)
    assert json.loads(score("--generated good/generate-valid.txt --data data --json")) == scores
    assert json.loads(score("--hyp good1 good2 --data data --split valid --json")) == scores
    assert re.search(rf"^1 +{scores['bleu_bm']:.2f} +{expected.score:.2f} ", score(f"--hyp good1 {ALIGNED}"), re.M)
    assert json.loads(score(f"--hyp good1 good2 {ALIGNED} --top 1 --json"))["pwb"] is None


def test_a_comparison_in_each_form(score):
    arguments = "--hyp poor1 poor2 --generated good/generate-valid.txt --data data --resamples 100 --name poor good"
    result = json.loads(score(f"{arguments} --json --plot plots/a.pdf --plot-ranks plots/b.svg"))
    poor, good = result["systems"]
    assert (result["baseline"], good["system"]) == ("poor", "good")
    assert good["mrfb"] == json.loads(score(f"--hyp good1 good2 {ALIGNED} --json"))["mrfb"]
    assert "differences" not in poor
    assert Path("plots/a.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in Path("plots/b.svg").read_text()

    interval, gain = good["intervals"]["mrfb"], good["differences"]["mrfb"]
    assert gain["ci_low"] > 0
    rows = [line for line in score(arguments).splitlines() if line.startswith("mrfb")]
    assert rows[0].endswith("{value:.2f} [{ci_low:.2f}, {ci_high:.2f}]".format(**interval))
    assert rows[1].endswith("*+{value:.2f} [+{ci_low:.2f}, +{ci_high:.2f}]".format(**gain))

    lines = score(f"{arguments} --latex").splitlines()
    table = {cells[0]: cells[1:] for cells in (line.removesuffix(r" \\").split(" & ") for line in lines)}
    assert table["System"][1:3] == [r"mrfb $\uparrow$", r"pwb $\downarrow$"]
    half = (interval["ci_high"] - interval["ci_low"]) / 2
    assert table["good"][1] == rf"$\mathbf{{{good['mrfb']:.2f}}}_{{\pm {half:.2f}}}^{{*}}$"
    assert good["pwb"] < poor["pwb"]
    assert ["mathbf" in table[name][2] for name in ("poor", "good")] == [False, True]


def test_names_come_from_the_paths(score):
    def names(arguments):
        return [system["system"] for system in json.loads(score(f"{arguments} --resamples 0 --json"))["systems"]]

    assert names("--generated good/generate-valid.txt poor/generate-valid.txt --data data") == ["good", "poor"]
    assert names(f"--hyp good1 --hyp poor1 {ALIGNED}") == ["good1", "poor1"]


def test_a_name_stays_text_in_latex(score):
    latex = score(rf"--hyp good1 {ALIGNED} --latex --name '[a_b] & 5% \input{{x}}'")
    assert r"{[}a\_b] \& 5\% \textbackslash{}input\{x\} & $" in latex
    assert r"\begin{tabular}{lrrrr}" in latex


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data data", "give --generated or --hyp"),
        ("--hyp good1 --ref ref1", "--lang"),
        ("--hyp good1 --ref ref1 --lang german", "not a language code"),
        (f"--hyp absent {ALIGNED}", "absent: cannot be read"),
        (f"--hyp test.csv {ALIGNED}", "test.csv has 25 lines and ref1 has 12, so line 13"),
        (f"--hyp good1 {ALIGNED} --top 2", "--top 2 needs as many files"),
        (f"--hyp good1 good2 --hyp poor1 {ALIGNED}", "Compare with --top 1"),
        (f"--hyp good1 --hyp poor1 {ALIGNED} --name a", "there are 2 systems"),
        (f"--hyp good1 {ALIGNED} --resamples 5", "at least 100"),
        (f"--hyp good1 {ALIGNED} --plot a.png", "two or more ranks"),
        ("--generated good/generate-valid.txt --data data --split test", "T-0 is not the reference of test0"),
        ("--generated good/generate-valid.txt generate-test.txt --data data", "splits test and valid"),
    ],
)
def test_mistakes(score, arguments, message):
    assert message in score(arguments, status=1)


def test_it_starts_without_torch(score):
    arguments = shlex.split("score --generated good/generate-valid.txt --hyp poor1 poor2 --data data --resamples 100")
    code = f"import sys; from fairseq_divslt.cli import main; sys.exit(main({arguments}) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).returncode == 0


def test_output_is_utf_8_in_any_locale(run, tmp_path):
    (tmp_path / "a.txt").write_text("ein satz\n")
    command = "divslt score --hyp a.txt --hyp a.txt --ref a.txt --lang de --name größer kleiner"
    assert "größer" in run(command, tmp_path, env={"PYTHONIOENCODING": "ascii"}).stdout
