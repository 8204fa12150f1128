import base64
import io
import json
import re
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import av
import lxml.html
import numpy as np
import pytest
import sacrebleu
import scipy.stats
from PIL import Image

from fairseq_divslt.cli import main
from fairseq_divslt.storage.tables import read_table

REFERENCES = [[f"tag {n} bringt viel regen im norden", f"im norden regnet es an tag {n}"] for n in range(12)]
GOOD = [[f"tag {n} bringt viel regen", f"im norden regnet es an tag {n % 3}"] for n in range(12)]
POOR = [[f"tag {n % 2} bringt viel sonne im norden", f"tag {n % 4} bringt viel sonne"] for n in range(12)]
ALIGNED = "--references ref1 ref2 --lang de"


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
        rows = (f"{split}{n},G,{text},{'007' if n < 5 else 'b'}\n" for n, texts in enumerate(clips) for text in texts)
        Path(f"{split}.csv").write_text("id,gloss,text,signer\n" + "".join(rows))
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
    keys |= {"bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "chrf", "exact_match", "wer"}
    assert scores.keys() == keys | {"clips", "ranks", "length_ratio"} and scores["length_ratio"] == pytest.approx(5 / 7)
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
        (f"--hyp good1 {ALIGNED} --by signer", "ref1 names no signers"),
        (f"--hyp good1 {ALIGNED} --seeds", "two or more runs"),
        (f"--hyp test.csv {ALIGNED} --report test.csv", "test.csv is an input too"),
        (f"--hyp absent {ALIGNED}", "absent: cannot be read"),
        (f"--hyp test.csv {ALIGNED}", "test.csv has 25 lines and ref1 has 12, so line 13"),
        (f"--hyp good1 {ALIGNED} --top 2", "--top 2 needs as many files"),
        ("--generated good/generate-valid.txt --data data --top 1000000000 --fill", "at most 2 hypotheses"),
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


def write(**files):
    for name, lines in files.items():
        Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def test_the_usual_table_is_on_the_original_reference(score):
    scores = json.loads(score(f"--hyp poor1 poor2 {ALIGNED} --json"))
    hypotheses, originals = [texts[0] for texts in POOR], [[texts[0] for texts in REFERENCES]]
    for order in range(1, 5):
        expected = sacrebleu.BLEU(max_ngram_order=order).corpus_score(hypotheses, originals)
        assert scores[f"bleu_{order}"] == pytest.approx(expected.score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(hypotheses, originals).score)
    assert scores["wer"] == pytest.approx(100 * 22 / 84)  # "sonne" in each, and the day in all but two
    assert scores["rouge_l"] == pytest.approx(100 * 62 / 84)
    assert rf"poor1 & ${scores['bleu_1']:.2f}$" in score(f"--hyp poor1 {ALIGNED} --latex usual")


def test_scores_by_signer_and_length_are_those_of_each_part_alone(score):
    result = json.loads(score("--hyp poor1 --data data --split valid --by signer length --json"))
    write(h=[texts[0] for texts in POOR[:5]], r=[texts[0] for texts in REFERENCES[:5]])
    alone = json.loads(score("--hyp h --ref r --lang de --json"))
    assert [(part["signer"], part["clips"]) for part in result["by_signer"]] == [("007", 5), ("b", 7)]
    assert all(result["by_signer"][0][key] == alone[key] != result[key] for key in ("bleu_4", "chrf", "wer"))
    assert re.search(r"^007 +5 ", score("--hyp poor1 --data data --split valid --by signer"), re.M)
    write(h=["a b c d", "x", "a"], r=["a b c d", "a b c d e", "a " * 30])
    parts = json.loads(score("--hyp h --ref r --lang en --by length --json"))["by_length"]
    assert [(part["length"], round(part["wer"])) for part in parts] == [("1-4", 0), ("5-9", 100), ("30+", 97)]


def test_the_mean_and_spread_over_seeds(score):
    arguments = f"--hyp good1 --hyp poor1 --hyp good2 --hyp poor2 {ALIGNED} --seeds --name a:1 a:2 b:1 b:2"
    result = json.loads(score(f"{arguments} --json"))
    runs = [system["chrf"] for system in result["systems"][2:]]
    mean, spread, model = statistics.mean(runs), abs(runs[0] - runs[1]) / 2**0.5, result["seeds"][1]
    assert (model["system"], model["runs"]) == ("b", ["b:1", "b:2"])
    assert (model["mean"]["chrf"], model["std"]["chrf"]) == pytest.approx((mean, spread))
    assert f"{mean:.2f} ± {spread:.2f}" in score(arguments)
    assert rf"${mean:.2f}_{{\pm {spread:.2f}}}$" in score(f"{arguments} --latex usual")


@pytest.mark.parametrize(("text", "lang"), [("今天天气很好我们去公园", "yue"), ("วันนี้อากาศดีมากเราไปสวนกัน", "th")])
def test_unspaced_text_is_scored_by_characters_under_any_code(score, caplog, text, lang):
    write(a=[text])
    scores = json.loads(score(f"--hyp a --ref a --lang {lang} --json"))
    assert scores["bleu_mr"] == pytest.approx(100) and "unit:char" in scores["signature"]
    assert "scored by characters" in caplog.text


def test_single_signs_get_their_accuracy_at_each_depth_in_place_of_bleu(score):
    first, second, third = ["casa"] * 7 + ["sol"] * 3, ["mar"] * 8 + ["Casa."] * 2, ["casa"] * 7 + ["sol"] * 3
    write(h=first, h2=second, h3=third, r=["casa"] * 10)
    text = score("--hyp h h2 h3 --ref r --lang es --by length --plot signs.svg")
    assert re.search(r"^top-1 +70.00\ntop-3 +90.00$", text, re.M) and "BLEU" not in text
    assert re.search(r"^1-4 +10 +70.00 +90.00$", text, re.M) and "First translation" in Path("signs.svg").read_text()
    assert "$70.00$ & $90.00$" in score("--hyp h h2 h3 --ref r --lang es --latex")
    scores = json.loads(score("--hyp h --ref r --lang es --json"))
    assert scores["bleu_bm"] == scores["mrfb"] == pytest.approx(70) and "|order:1|" in scores["signature"]
    assert scores["top_1"] == 70 and "top_3" not in scores


def test_short_references_get_a_warning_and_their_accuracy_too(score, caplog):
    write(h=["la casa"] * 7 + ["el sol"] * 3, r=["la casa"] * 10)
    assert re.search(r"^original +70.00 .* 70.00 +30.00$", score("--hyp h --ref r --lang es"), re.M)
    assert "Report top-1" in caplog.text


@pytest.mark.parametrize("second_seeds", ["1 2 3", "4 5 6"])
def test_two_models_are_compared_over_clips_and_seeds(score, second_seeds):
    """With so many clips their luck counts for little, and the interval is nearly the t-test's."""
    right = {"a": [1000, 2000, 3000], "b": [1500, 2400, 3600]}
    files = {f"{m}{n}": ["x"] * count + ["y"] * (4000 - count) for m in right for n, count in enumerate(right[m])}
    write(r=["x"] * 4000, **files)
    names = ["a:1", "a:2", "a:3", *(f"b:{seed}" for seed in second_seeds.split())]
    arguments = f"--hyp {' --hyp '.join(files)} --ref r --lang en --seeds --name {' '.join(names)} --json"
    first, second = json.loads(score(arguments))["seeds"]
    found, (a, b) = second["differences"]["top_1"], np.array([*right.values()]) / 40
    assert found["value"] == pytest.approx(12.5) and not first["differences"]
    if second_seeds == "1 2 3":
        expected = scipy.stats.ttest_rel(b, a).confidence_interval()
        assert (found["ci_low"], found["ci_high"]) == pytest.approx(expected, abs=1.5) and found["ci_low"] > 0
    else:  # Behrens and Fisher's interval, which is wider than Welch's
        low, high = scipy.stats.ttest_ind(b, a, equal_var=False).confidence_interval()
        assert 1 < (found["ci_high"] - found["ci_low"]) / (high - low) < 2


@pytest.mark.parametrize("files", ["--hyp lower --ref cased", "--hyp cased --ref lower"])
def test_lower_case_against_capitals_is_refused_where_case_counts(score, files):
    write(lower=["der hund sieht die katze"], cased=["Der Hund sieht die Katze"])
    assert json.loads(score(f"{files} --lang de --json"))["bleu_4"] == pytest.approx(100)
    assert "is all in lower case" in score(f"{files} --lang de --no-normalise", status=1)


@pytest.mark.parametrize("line", ["er ist ni@@ cht da", "▁er ▁ist ▁ni cht ▁da", "er sagt &quot; nein &quot;"])
@pytest.mark.parametrize(
    "files", ["--hyp marked --ref raw", "--hyp raw --ref raw marked", "--hyp raw marked --ref raw"]
)
def test_text_that_was_prepared_for_training_is_refused(score, line, files):
    write(raw=["schreib an a@@b.de", "er ist nicht da"], marked=["schreib an a@@b.de", line])
    assert "line 2: the text has" in score(f"{files} --lang de", status=1)


def test_a_line_too_long_to_score_is_refused(score):
    write(h=["a " * 50_001], r=["a b"])
    assert "h, line 1: over the limit of 100,000 characters" in score("--hyp h --ref r --lang en", status=1)


def test_the_report_has_the_worst_clip_first_with_its_video_and_text_stays_text(score):
    attack = "<script>alert(1)</script>"
    for name, colour in (("red", (255, 0, 0)), ("blue", (0, 0, 255))):
        Path(name).mkdir()
        for number in range(3):
            Image.new("RGB", (16, 16), colour).save(f"{name}/{number}.png")
    write(**{"t.csv": ["id,clip,text", "good,red,the sun is out", f"{attack},blue,It rains all day."]})
    write(h=["the sun is out", f"=it snows all day {attack}"])
    assert main(shlex.split("prepare table --train t.csv --test t.csv --lang en --input video --out video")) == 0
    score("--hyp h --data video --report a.html a.csv --report-videos 1")

    page = lxml.html.fromstring(Path("a.html").read_text(encoding="utf-8"))
    worst, best = page.findall(".//article")
    assert attack in worst.find(".//h2").text_content() and not page.findall(".//script")
    assert [element.text for element in worst.iter("del")] == ["it rains"]
    assert not [*best.iter("del", "ins", "video")]
    with av.open(io.BytesIO(base64.b64decode(worst.find("video").get("src").partition(",")[2]))) as video:
        assert [frame.to_ndarray(format="rgb24")[0, 0].argmax() for frame in video.decode(video=0)] == [2, 2, 2]
    table = read_table(Path("a.csv"), ["id", "differences", "reference_1"]).columns
    assert table["id"] == [attack, "good"] and table["reference_1"][0] == "It rains all day."
    assert table["differences"][0].startswith("[-it rains-] {+=it snows+} all day {+")
    assert "\t=it snows" in Path("a.csv").read_text(encoding="utf-8")

    Path("blue").rename("moved")
    score("--hyp h --data video --report a.html")
    assert "The video could not be read." in Path("a.html").read_text(encoding="utf-8")
