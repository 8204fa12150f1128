"""Our policies and commit rules by name, and researchers' own parts by import path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fairseq_divslt.backends.declarations import import_class
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.commit_rules import AlignAtt, LocalAgreement, WaitK
from fairseq_divslt.simul.policies.parts import CommitRule, Segmenter
from fairseq_divslt.simul.policies.predicted import ByConstituent, ByProbability
from fairseq_divslt.simul.policies.segmenters import AtSpikes, EveryWord, FixedSize

USUAL_POLICY = "local-agreement"  # it suits any model, even one that was trained on whole sentences


@dataclass(frozen=True)
class Declaration:
    """What a name given to `--segmenter` stands for: a segmenter, and the commit rule that it has by default.

    An option in `implied_by` chooses the policy where none is named. Unless a chunk's size is given, it is one unit
    or, in a continuous source, `chunk_ms`, provided that this is set. `summary` and `suggested` are for a menu of
    policies: one sentence, and a good value of each latency option.
    """

    segmenter: type[Segmenter]
    commit_rule: type[CommitRule] = CommitRule
    summary: str = ""
    suggested: Mapping[str, float] = field(default_factory=dict)
    implied_by: Sequence[str] = ()
    chunk_ms: int | None = None


COMMIT_RULES = {"all": CommitRule, "local-agreement": LocalAgreement, "align-att": AlignAtt, "wait-k": WaitK}
POLICIES = {
    USUAL_POLICY: Declaration(
        FixedSize,
        LocalAgreement,
        summary="Writes the words on which two drafts in a row agree.",
        suggested={"chunk_size": 1, "chunk_ms": 320},
        chunk_ms=320,
    ),
    "align-att": Declaration(
        FixedSize,
        AlignAtt,
        summary="Holds back the words that rest on the newest input.",
        suggested={"lag": 2, "lag_ms": 400},
        implied_by=["lag", "lag_ms"],
        chunk_ms=160,
    ),
    "ctc-spikes": Declaration(
        AtSpikes,
        summary="Translates whenever signs have been recognised, and writes all of it.",
        suggested={"spikes": 2},
        implied_by=["spikes"],
    ),
    "fixed": Declaration(
        FixedSize,
        summary="Translates at fixed intervals, and writes all of it.",
        suggested={"chunk_size": 4, "chunk_ms": 1000},
        implied_by=["chunk_size", "chunk_ms"],
    ),
    "iclp": Declaration(
        ByConstituent, summary="Translates where a clause or a verb phrase starts.", suggested={"min_chunk": 1}
    ),
    "meaningful-unit": Declaration(
        ByProbability,
        summary="Translates where a trained model expects that the rest will change nothing.",
        suggested={"threshold": 0.5},
    ),
    "wait-k": Declaration(
        EveryWord,
        WaitK,
        summary="Stays a fixed number of words or signs behind.",
        suggested={"wait_k": 2},
        implied_by=["wait_k"],
    ),
    "none": Declaration(Segmenter, summary="Waits for the end of the sentence."),
}


def find_policy(name: str) -> Declaration:
    """Return the policy that `--segmenter` names: one of ours, or a segmenter's import path."""
    if ":" in name:
        return Declaration(import_class(name, Segmenter))
    if name not in POLICIES:
        raise UserError(f"--segmenter {name}: choose among {', '.join(POLICIES)}, or give FILE.py:CLASS.")
    return POLICIES[name]


def find_commit_rule(name: str) -> type[CommitRule]:
    """Return the rule that `--commit-rule` names: one of ours, or an import path."""
    if ":" in name:
        return import_class(name, CommitRule)
    if name not in COMMIT_RULES:
        raise UserError(f"--commit-rule {name}: choose among {', '.join(COMMIT_RULES)}, or give FILE.py:CLASS.")
    return COMMIT_RULES[name]
