"""Names the scores of a simultaneous system, and the unit in which its lag is counted."""

from dataclasses import dataclass

WORDS, CHARACTERS, SECONDS = "source words", "source characters", "seconds"
LATENCIES = {"al": "AL", "laal": "LAAL", "yaal": "YAAL", "dal": "DAL", "first_word": "first word"}
WITH_COMPUTATION = "ca_"  # starts the key of a computation-aware latency, as in OmniSTEval


@dataclass(frozen=True)
class Measures:
    """Says which scores a test set gets.

    `unit` is that of the lag. `talks` is set if each output was cut into the reference's sentences before it was
    scored. With `computation_aware`, every latency is given a second time, with the compute time added.
    """

    unit: str = WORDS
    talks: bool = False
    computation_aware: bool = False

    @property
    def names(self) -> dict[str, str]:
        """Map each score's key, as in JSON and `results.tsv`, to the name under which it is shown."""
        lags = {key: f"Long{name}" if self.talks and name.isupper() else name for key, name in LATENCIES.items()}
        names = {"bleu": "BLEU", "chrf": "chrF", "al": lags["al"], "laal": lags["laal"], "length_ratio": "length ratio"}
        names |= lags
        if not self.talks:
            names["degeneracy"] = "degeneracy"
        if self.computation_aware:
            names |= {WITH_COMPUTATION + key: f"{name} (CA)" for key, name in lags.items()}
        return names

    def bounded(self, latency: str) -> str:
        """Return the key of the score that a flag such as `--max-laal` bounds."""
        return WITH_COMPUTATION + latency if self.computation_aware else latency
