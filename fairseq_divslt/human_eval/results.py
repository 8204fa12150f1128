"""What scoring finds. Each class but `Report` is a row of one of its tables, and the fields are the columns."""

from dataclasses import dataclass, field

from fairseq_divslt.human_eval.agreement import Agreement, RaterBias
from fairseq_divslt.human_eval.progress import Unfinished
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.human_eval.rater_checks import RaterCheck

ALL_PAIRS_UP_TO = 100  # systems; with more, each is compared with the next in rank


@dataclass(frozen=True)
class Result:
    """One system's score for one question in one direction. `raw` is the mean of its items' scores."""

    direction: str
    question: str
    system: str
    items: int
    raw: float
    calibrated: float | None
    ci_low: float | None  # of `calibrated` where there is one, else of `raw`
    ci_high: float | None
    shift: float | None
    moderated: float | None
    at_least_3: float  # share of the raw item scores, from 0 to 1
    at_least_4: float

    @property
    def score(self) -> float:
        """The score to quote: the calibrated one, if there is one."""
        return self.raw if self.calibrated is None else self.calibrated


@dataclass(frozen=True)
class PoolBias:
    """By how many points a direction's raters score the calibration items above their consensus."""

    direction: str
    question: str
    items: int
    bias: float  # above 0, the pool is lenient
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class Comparison:
    """By how much `system` scores above `other`, with a paired interval and test."""

    direction: str
    question: str
    system: str
    other: str
    items: int  # that both systems have
    difference: float  # in raw score
    ci_low: float
    ci_high: float
    p_value: float


@dataclass
class Report:
    """All the tables of one scoring, with the notes and the signature to quote beside them."""

    protocol: Protocol
    method: str  # the calibration that was applied, or "none"
    signature: str = ""
    results: list[Result] = field(default_factory=list)
    calibration: list[PoolBias] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    agreement: list[Agreement] = field(default_factory=list)
    raters: list[RaterBias] = field(default_factory=list)
    rater_checks: list[RaterCheck] = field(default_factory=list)
    unfinished: list[Unfinished] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
