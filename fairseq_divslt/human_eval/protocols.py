"""Defines the rating protocols: what each asks, of how many raters, and how the answers become a score."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

DISAGREEMENT = 2  # raters disagree if an item's highest and lowest scores are this many points apart


@dataclass(frozen=True)
class Question:
    """One thing that raters score about an item."""

    name: str  # as in exports and reports
    prompt: str
    labels: tuple[str, ...]  # one per score, lowest first


@dataclass(frozen=True)
class Protocol:
    """A way of rating: what the page shows and asks, and how an item gets its raters and its score."""

    name: str  # as given to --protocol
    title: str  # of the page
    instructions: tuple[str, ...]
    questions: tuple[Question, ...]
    scale: range
    raters: int | None  # for each item; None means all the raters of the item's direction
    extra_raters: int = 0  # called in on disagreement
    average: Literal["median", "mean"] = "median"  # of one item's scores
    calibrates: bool = False  # whether items of known score are used to correct the raters' bias
    shows: tuple[str, ...] = ()  # which of "source" and "reference" stand beside the translations
    translations: int = 1  # on one page

    @property
    def span(self) -> str:
        """Give the scale in words for a message, as in "from 1 to 5"."""
        return f"from {self.scale[0]} to {self.scale[-1]}"

    @property
    def target_columns(self) -> list[str]:
        """Name a table's column for each translation that one page shows."""
        return ["target", *(f"target_{rank}" for rank in range(2, self.translations + 1))]


_SIMILARITIES = (
    "Different: another topic, or under half of the main ideas in common",
    "Partly the same, but something important differs or is missing (a “not”, who does what, a name)",
    "Mostly the same: only unimportant details differ, and nothing conflicts",
    "The same meaning, put another way (formality, style, idiom)",
    "The same meaning, put the same way",
)
XSTS = Protocol(
    name="xsts",
    title="Do these two mean the same?",
    instructions=(
        "Judge how close the meanings are, not how good the writing, voice or picture is.",
        "Ignore non-speech tags such as [laughter] or <noise>, pauses and background noise.",
        "Ignore letter case, punctuation and small typos.",
    ),
    questions=(Question("similarity", "How close are they in meaning?", _SIMILARITIES),),
    scale=range(1, 6),
    raters=3,
    extra_raters=2,
    calibrates=True,
    shows=("source",),
)

_EFFORTS = "Impossible", "Hard", "Takes some effort", "Easy", "Effortless"
_QUALITIES = "Bad", "Poor", "Fair", "Good", "Excellent"
_DEGREES = "Not at all", "A little", "Somewhat", "Mostly", "Entirely"
MOS = Protocol(
    name="mos",
    title="How does this recording sound?",
    instructions=(
        "Listen to the end, with headphones if you can.",
        "Judge the sound, not whether what is said is true or well put.",
        "Answer each question by itself: clear speech can still be noisy or robotic.",
    ),
    questions=(
        Question("clarity", "How easy is it to make out the words?", _EFFORTS),
        Question("sound_quality", "How free is the sound of noise, echo and distortion?", _QUALITIES),
        Question("naturalness", "How much does it sound like a person speaking?", _DEGREES),
    ),
    scale=range(1, 6),
    raters=3,
)

_ACCURACIES = "Inaccurate", "Poor", "Fair", "Good", "Very good", "Excellent"
_DIVERSITIES = "None", "Low", "Moderate", "Diverse", "Highly diverse", "Exceptional"
DIVERSITY = Protocol(
    name="diversity",
    title="How good are these translations?",
    instructions=(
        "Rate the three translations together.",
        "Accuracy is about meaning. Diversity is about wording and sentence structure, right or wrong.",
        "Ignore letter case, punctuation and spacing.",
    ),
    questions=(
        Question("accuracy", "How accurately do they convey the meaning?", _ACCURACIES),
        Question("diversity", "How much does their wording differ from each other?", _DIVERSITIES),
    ),
    scale=range(6),
    raters=None,
    average="mean",
    shows=("source", "reference"),
    translations=3,
)

PROTOCOLS = {protocol.name: protocol for protocol in (XSTS, MOS, DIVERSITY)}


def parse_score(text: str, protocol: Protocol, whole: bool) -> float | None:
    """Read `text` as a score, or give None if it is not on the scale, or if `whole` is set and it is a fraction.

    No scale reaches 1,000, so a comma can only be a decimal comma.
    """
    try:
        score = float(unicodedata.normalize("NFKC", text).replace(",", "."))
    except ValueError:
        return None
    return score if protocol.scale[0] <= score <= protocol.scale[-1] and (score.is_integer() or not whole) else None
