"""Makes `fairseq-generate` print glosses in place of translations: for --recognise, or a model that only recognises.

A clip's true glosses become its T- line, the recognised ones its D- line, and their times, in seconds, its A- line.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import SignModel
from fairseq_divslt.models.sign.recognition import recognise
from fairseq_divslt.text.vocabulary import EOS, Vocabulary

_NO_HEAD = "--recognise needs a model that recognises glosses. Train one with --ctc-weight, or with --arch mmtlb."


def as_recognition(
    clips: Sequence[Clip], spec: CorpusSpec, stored_glosses: Mapping[str, Any] | None
) -> tuple[list[Clip], CorpusSpec]:
    """Return `clips` and `spec` with the glosses as their text. `stored_glosses` is the checkpoint's vocabulary."""
    if stored_glosses is None:
        raise UserError(_NO_HEAD)
    clips = [replace(clip, references=[clip.gloss]) for clip in clips]
    return clips, replace(spec, vocabulary=Vocabulary(stored_glosses), normalised=False)


def build_recogniser(models: Sequence[SignModel], args: Any, consensus: float | None) -> "GlossGenerator":
    """Return the generator of glosses, and set fairseq's generation options `args` to print their times."""
    vocabularies = [model.ctc.glosses for model in models if model.ctc]
    if len(vocabularies) < len(models):
        raise UserError(_NO_HEAD)
    if any(glosses.symbols != vocabularies[0].symbols for glosses in vocabularies):
        raise UserError("to recognise together, the checkpoints must have been trained on the same glosses.")
    searches = {"nbest": args.nbest > 1, "diverse-beam-groups": args.diverse_beam_groups > 0}
    searches |= {"consensus": consensus is not None, "sampling": args.sampling}
    searches |= {"score-reference": args.score_reference, "prefix-size": args.prefix_size}
    if given := [flag for flag, is_given in searches.items() if is_given]:
        raise UserError(f"recognition gives each clip's best path, with no search. Leave out --{given[0]}.")
    args.print_alignment = "hard"  # fairseq then prints a hypothesis's `alignment` as pairs, whatever they hold
    return GlossGenerator(vocabularies[0])


class GlossGenerator:
    """Gives each clip one hypothesis, which holds ids of `glosses`."""

    eos = EOS

    def __init__(self, glosses: Vocabulary) -> None:
        self._glosses = glosses

    def generate(
        self, models: Sequence[SignModel], sample: dict[str, Any], **unused: Any
    ) -> list[list[dict[str, Any]]]:
        """Recognise the batch `sample`, and return the results as fairseq's generators do."""
        return [
            [
                {
                    "tokens": torch.tensor([*self._glosses.encode(" ".join(one.gloss for one in found)), EOS]),
                    "score": fmean(one.score for one in found) if found else 0.0,
                    "positional_scores": torch.tensor([one.score for one in found]),
                    "alignment": [(f"{one.start:.3f}", f"{one.end:.3f}") for one in found],
                }
            ]
            for found in recognise(models, sample)
        ]
