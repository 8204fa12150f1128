"""What scoring finds. The fields are the columns of its tables."""

from dataclasses import dataclass, field

from fairseq_divslt.human_eval.agreement import Agreement, RaterBias
from fairseq_divslt.human_eval.progress import Unfinished
from fairseq_divslt.human_eval.protocols import Protocol

ALL_PAIRS_UP_TO = 100  # systems; with more, each is compared with the next in rank


@dataclass(frozen=True)
class Result:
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
        return self.raw if self.calibrated is None else self.calibrated


@dataclass(frozen=True)
class PoolBias:
    direction: str
    question: str
    items: int
    bias: float  # above 0, the pool is lenient
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class Comparison:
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
    protocol: Protocol
    method: str  # the calibration that was applied, or "none"
    signature: str = ""
    results: list[Result] = field(default_factory=list)
    calibration: list[PoolBias] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    agreement: list[Agreement] = field(default_factory=list)
    raters: list[RaterBias] = field(default_factory=list)
    unfinished: list[Unfinished] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
