import json
import logging
import math
import random
from pathlib import Path

import pytest
from omnisteval import evaluate_instances
from omnisteval.io import load_shortform_instances
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from simuleval.evaluator.instance import LogInstance
from simuleval.evaluator.scorers.latency_scorer import ALScorer, DALScorer, LAALScorer

from fairseq_divslt.simul.sweep.scores import SECONDS, Measures, ScoredRun, Scorer, best_within


def instance(prediction, delays, reference, length, elapsed=None):
    fields = {"prediction": prediction, "delays": delays, "reference": f"{reference}\n", "source_length": length}
    return {"index": 0, "elapsed": elapsed or [0] * len(delays), **fields}


def random_log(seed, errors=0.2, count=40):
    """The references depend on nothing but `count`. Some outputs are empty, some too long, and some come at the end."""
    fixed, draw, log = random.Random(0), random.Random(seed), []
    for _ in range(count):
        reference, length = fixed.choices("abcdefgh", k=fixed.randint(4, 12)), fixed.randint(1, 12)
        output = [draw.choice("xy") if draw.random() < errors else word for word in reference * 2]
        output = output[: draw.choice([0, 3, len(reference), len(reference), len(reference) + 3])]
        delays = sorted(draw.randint(1, length) for _ in output)
        log.append(instance(" ".join(output), delays, " ".join(reference), length, [d + 0.5 for d in delays]))
    return log


def scored(log, use_reference_length=True, **measures):
    sentences = [line | {"emission_cu": line["delays"], "emission_ca": line["elapsed"]} for line in log]
    scorer = Scorer(Measures(use_reference_length=use_reference_length, **measures))
    return ScoredRun("", "", Path(), scorer(sentences))


def test_a_sentence_worked_by_hand():
    """Six source words and three target words, so an ideal system writes after 0, 2 and 4."""
    scores = scored([instance("a b c", [3, 3, 6], "a b c", 6)])
    found = [scores.value(key) for key in ("al", "laal", "yaal", "dal", "first_word", "degeneracy")]
    assert found == pytest.approx([(3 + 1 + 2) / 3, 2, (3 + 1) / 2, 3, 3, 100 * (4 / 6 - 2 / 3)])


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_omnistevals(tmp_path, seed):
    log = random_log(seed)
    (tmp_path / "log").write_text("".join(json.dumps(line) + "\n" for line in log))
    instances = load_shortform_instances(str(tmp_path / "log"), None, "delays", "elapsed")
    theirs, ours = evaluate_instances(instances, is_longform=False)[0], scored(log, computation_aware=True)
    for key in ("bleu", "chrf", *(prefix + key for prefix in ("", "ca_") for key in ("al", "laal", "yaal", "dal"))):
        assert ours.value(key) == pytest.approx(theirs[key]), key
    assert (ours.value("degeneracy"), ours.degenerate) == (pytest.approx(theirs["dsptv"]), theirs["degenerate_policy"])


@pytest.mark.parametrize("use_reference_length", [True, False])
def test_the_latencies_are_simulevals(use_reference_length):
    log = random_log(3)
    ours, instances = scored(log, use_reference_length), dict(enumerate(LogInstance(json.dumps(line)) for line in log))
    for key, scorer in {"al": ALScorer, "laal": LAALScorer, "dal": DALScorer}.items():
        assert ours.value(key) == pytest.approx(scorer(use_ref_len=use_reference_length)(instances))
        assert ours.interval(key).low < ours.value(key) < ours.interval(key).high


def test_a_system_that_writes_one_word_early_and_the_rest_at_the_end_is_degenerate():
    reference = "a b c d e f g h i j"
    assert scored([instance(reference, [1] + [10] * 9, reference, 10)]).degenerate
    assert not scored([instance(reference, list(range(1, 11)), reference, 10)]).degenerate


def test_an_undefined_lag_is_no_number_and_is_within_no_limit():
    logs = {"late": [instance("a b c d", [4] * 4, "a b c d", 4)], "mute": [instance("", [], "a b c d", 4)]}
    late, mute = map(scored, logs.values())
    assert [late.record()[key] for key in ("al", "yaal", "yaal_ci_low", "degenerate")] == [4, None, None, False]
    assert mute.record()["al"] is None and math.isnan(mute.value("dal"))
    assert best_within([late, mute], {"yaal": 100}) is None
    assert best_within([mute, late], {"al": 4}) is late
    assert mute.less(late)["al"] is None


def test_a_timed_lag_is_in_seconds():
    scores = scored([instance("a b", [1500, 3000], "a b", 3000, [1750, 3500])], unit=SECONDS, computation_aware=True)
    assert [scores.value(key) for key in ("al", "first_word", "ca_al", "ca_first_word")] == [1.5, 1.5, 1.875, 1.75]


@pytest.mark.parametrize("errors", [0.22, 0.4])
def test_the_paired_test_is_sacrebleus(errors, caplog):
    caplog.set_level(logging.ERROR, "sacrebleu")
    logs = {"one": random_log(1), "other": random_log(2, errors)}
    one, other = map(scored, logs.values())
    systems = [(name, [line["prediction"] for line in log]) for name, log in logs.items()]
    references = [[line["reference"] for line in logs["one"]]]
    metrics = {"BLEU": BLEU(references=references), "chrF2": CHRF(references=references)}
    _, theirs = PairedTest(systems, metrics, None, test_type="bs", n_samples=1000)()
    for key, name in (("bleu", "BLEU"), ("chrf", "chrF2")):
        (gap, p_value), (before, after) = other.less(one)[key], theirs[name]
        assert p_value == pytest.approx(after.p_value, abs=1.5e-3)  # sacreBLEU sums in single precision
        assert gap.value == pytest.approx(after.score - before.score)


def test_pairing_finds_a_small_steady_difference_and_none_between_equals():
    log = [line for line in random_log(1) if line["delays"]]
    later = [line | {"delays": [delay + 0.01 for delay in line["delays"]]} for line in log]
    one, other = scored(log), scored(later)
    assert one.interval("dal").high > other.value("dal")
    differences = other.less(one)
    assert differences["dal"][0].low == pytest.approx(0.01) and differences["dal"][1] < 0.01
    assert (differences["bleu"][0].high, differences["bleu"][1]) == (0, 1)
