"""Builds the sign task's search from the options of `fairseq-generate`."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import FairseqDataclass

from fairseq_divslt.data.corpus import CorpusSpec
from fairseq_divslt.decoding.beam_search import BeamSettings
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.errors import UserError
from fairseq_divslt.options import option

# Options of fairseq-generate that only fairseq's own generator has, with the value that leaves each off.
_STOCK_GENERATOR_OPTIONS = {
    "sampling": False,
    "sampling_topk": -1,
    "sampling_topp": -1,
    "score_reference": False,
    "prefix_size": 0,
    "match_source_len": False,
    "diversity_rate": -1,
    "constraints": None,
    "lm_path": None,
    "print_alignment": None,
    "retain_dropout": False,
}


@dataclass
class SearchConfig(FairseqDataclass):
    keep_repeats: bool = option(False, "give the raw groups of diverse beam search, even where they repeat")


def build_search(cfg: SearchConfig, args: Any, spec: CorpusSpec) -> Generator | None:
    """None where `args`, fairseq's generation options, ask for what only fairseq's own generator does."""
    stock = [name for name, off in _STOCK_GENERATOR_OPTIONS.items() if getattr(args, name, off) != off]
    groups = max(1, args.diverse_beam_groups)
    if stock and args.diverse_beam_groups > 0:
        raise UserError(f"--{stock[0].replace('_', '-')} cannot be combined with --diverse-beam-groups.")
    if stock:
        return None
    if args.nbest > args.beam:
        raise UserError(f"--nbest {args.nbest} needs a --beam of at least that, not {args.beam}.")
    settings = BeamSettings(
        beam=args.beam,
        groups=groups,
        strength=args.diverse_beam_strength,
        min_length=args.min_len,
        length_penalty=0.0 if args.unnormalized else args.lenpen,
        unknown_penalty=args.unkpen,
        no_repeat_ngram=args.no_repeat_ngram_size,
    )
    return Generator(
        settings,
        spec.vocabulary.decode,
        top=args.nbest,
        keep_repeats=cfg.keep_repeats,
        temperature=args.temperature,
        max_length_a=args.max_len_a,
        max_length_b=args.max_len_b,
    )
