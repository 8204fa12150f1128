"""Builds what `fairseq-generate` runs under the sign task: a search, or the recognition of glosses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer
from omegaconf import II

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.corpora.sign.corpus import Clip, CorpusSpec
from fairseq_divslt.decoding.generator import ConsensusGenerator, ConsensusSettings, Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.base import NO_GLOSSES, SignModel
from fairseq_divslt.models.sign.ctc import TimedGloss, recognise
from fairseq_divslt.text.normalise import scoring_tokens
from fairseq_divslt.text.vocabulary import EOS, USUAL_LIMIT, Vocabulary

NOT_GIVEN = -1  # the default of --max-len-b and --max-tokens in fairseq-generate, until the model is known

# Options of fairseq-generate that only fairseq's own generator has, with the value that leaves each off.
_STOCK_GENERATOR_OPTIONS = {
    **dict.fromkeys(("sampling", "score_reference", "prefix_size", "match_source_len", "retain_dropout"), 0),
    **dict.fromkeys(("sampling_topk", "sampling_topp", "diversity_rate"), -1),
    **dict.fromkeys(("constraints", "lm_path", "print_alignment"), None),
}


@dataclass
class SearchConfig(FairseqDataclass):
    """Declares the options of our searches that fairseq-generate does not have."""

    keep_repeats: bool = flag(False, "give the raw groups of diverse beam search, even where they repeat")
    consensus: Optional[float] = flag(  # noqa: UP045
        None, "use diverse consensus search, with this cost for resembling an earlier pick (0 to about 0.5)"
    )
    consensus_samples: int = flag(ConsensusSettings.samples, "translations that consensus search draws a clip")
    seed: int = II("common.seed")


@register_scorer("divslt", dataclass=FairseqDataclass)
class NoScore(BaseScorer):
    """Takes the place of fairseq-generate's BLEU, which would count subwords, and only each clip's first reference."""

    def score(self) -> float:
        """Give no number."""
        return float("nan")

    def result_string(self) -> str:
        """End the output with the command that scores it."""
        return "score this output with `divslt score --generated FILE --data DATA`"


def build_search(cfg: SearchConfig, args: Any, spec: CorpusSpec, unspaced: bool = False) -> Generator | None:
    """Return the search that `cfg` and fairseq's generation options `args` ask for.

    Return None if they ask for something that only fairseq's own generator does, such as --sampling. With `unspaced`,
    consensus search compares characters, whatever the language's code.
    """
    stock = [name for name, off in _STOCK_GENERATOR_OPTIONS.items() if getattr(args, name, off) != off]
    ours = ["diverse_beam_groups"] * (args.diverse_beam_groups > 0) + ["consensus"] * (cfg.consensus is not None)
    if ours and len(clash := [*ours, *stock]) > 1:
        raise UserError(f"--{clash[1]} cannot be combined with --{clash[0]}.".replace("_", "-"))
    lengthens = args.max_len_b == NOT_GIVEN and not args.max_len_a
    if lengthens:  # fairseq's own generator cannot go on from a limit, so it gets only that of the model's positions
        args.max_len_b = 1 << 20 if stock else spec.vocabulary.sentence_limit
    elif args.max_len_b == NOT_GIVEN:
        args.max_len_b = USUAL_LIMIT
    if stock:
        return None
    if not args.temperature > 0:
        raise UserError(f"--temperature must be above 0, not {args.temperature}.")
    settings = BeamSettings(
        beam=args.beam,
        groups=max(1, args.diverse_beam_groups),
        strength=args.diverse_beam_strength,
        min_length=args.min_len,
        length_penalty=0.0 if args.unnormalized else args.lenpen,
        unknown_penalty=args.unkpen,
        no_repeat_ngram=args.no_repeat_ngram_size,
    )
    shared = {
        "to_text": spec.vocabulary.decode,
        "top": args.nbest,
        "temperature": args.temperature,
        "max_length_a": args.max_len_a,
        "max_length_b": args.max_len_b,
        "lengthens": lengthens,
    }
    if cfg.consensus is None:
        if args.nbest > args.beam:
            raise UserError(f"--nbest {args.nbest} needs a --beam of at least that, not {args.beam}.")
        return Generator(settings, keep_repeats=cfg.keep_repeats, **shared)
    if args.unkpen or args.no_repeat_ngram_size or cfg.keep_repeats:
        raise UserError("--consensus cannot be combined with --unkpen, --no-repeat-ngram-size or --keep-repeats.")
    return ConsensusGenerator(
        replace(settings, beam=max(args.beam, args.nbest)),
        consensus=ConsensusSettings(cfg.consensus, cfg.consensus_samples, cfg.seed),
        to_tokens=partial(scoring_tokens, lang=spec.lang, unspaced=unspaced),
        **shared,
    )


def as_recognition(
    clips: Sequence[Clip], spec: CorpusSpec, stored_glosses: Mapping[str, Any] | None
) -> tuple[list[Clip], CorpusSpec]:
    """Return `clips` and `spec` with the glosses as their text. `stored_glosses` is the checkpoint's vocabulary."""
    if stored_glosses is None:
        raise UserError(NO_GLOSSES)
    clips = [replace(clip, references=[clip.gloss]) for clip in clips]
    return clips, replace(spec, vocabulary=Vocabulary(stored_glosses), normalised=False)


class GlossGenerator:
    """Gives each clip one hypothesis, which holds ids of glosses: for --recognise, or a model that only recognises.

    A clip's true glosses become its T- line, the recognised ones its D- line, and their times, in seconds, its A- line.
    """

    eos = EOS

    def __init__(self, models: Sequence[SignModel], args: Any, consensus: float | None) -> None:
        """Check the `models`, and set fairseq's generation options `args` to print their times."""
        vocabularies = [model.ctc.glosses for model in models if model.ctc]
        if len(vocabularies) < len(models):
            raise UserError(NO_GLOSSES)
        if any(glosses.symbols != vocabularies[0].symbols for glosses in vocabularies):
            raise UserError("to recognise together, the checkpoints must have been trained on the same glosses.")
        searches = {"nbest": args.nbest > 1, "diverse-beam-groups": args.diverse_beam_groups > 0}
        searches |= {"consensus": consensus is not None, "sampling": args.sampling}
        searches |= {"score-reference": args.score_reference, "prefix-size": args.prefix_size}
        if given := [flag for flag, is_given in searches.items() if is_given]:
            raise UserError(f"recognition gives each clip's best path, with no search. Leave out --{given[0]}.")
        args.print_alignment = "hard"  # fairseq then prints a hypothesis's `alignment` as pairs, whatever they hold
        self._glosses = vocabularies[0]

    def generate(self, models: Sequence[SignModel], sample: dict[str, Any], **unused: Any) -> list[list[Any]]:
        """Recognise the batch `sample`, and return the results as fairseq's generators do."""
        return [[self._hypothesis(found)] for found in recognise(models, sample)]

    def _hypothesis(self, found: list[TimedGloss]) -> dict[str, Any]:
        return {
            "tokens": torch.tensor([*self._glosses.encode(" ".join(one.gloss for one in found)), EOS]),
            "score": fmean(one.score for one in found) if found else 0.0,
            "positional_scores": torch.tensor([one.score for one in found]),
            "alignment": [(f"{one.start:.3f}", f"{one.end:.3f}") for one in found],
        }
