"""The flags of the translation model and the policies, which follow from their declarations."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fairseq_divslt.backends.options import Option, TranslatorOptions, declared_options, flag_of
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.policy import StreamOptions, part_options

Numbers = Callable[[type], Any]  # makes the argument type of a latency option, as for the ranges of a sweep

# What most users need, which --help shows first.
_USUAL_MODEL = ("mt_checkpoint", "mt_prompt", "mt_source_lang", "mt_target_lang", "asr_checkpoint")
_USUAL = (*_USUAL_MODEL, "segmenter", "commit_rule", "one_sentence")
_USUAL_LATENCY = ("chunk_size", "chunk_ms", "lag", "lag_ms", "min_chunk", "segmenter_checkpoint")


def stream_options(values: dict[str, Any]) -> list[Option]:
    """Return the options of the model, of all our policies, and of the researcher's own parts that `values` names."""
    return [*TranslatorOptions.declared(), *declared_options(StreamOptions), *part_options(values)]


def add_stream_flags(parser: argparse.ArgumentParser, numbers: Numbers | None = None, with_model: bool = True) -> None:
    """Add a flag for each option of each of our policies and, `with_model`, of the translation model."""
    parser.set_defaults(latency_type=numbers)
    titles = ("model and policy" if with_model else "policy", "more of the policy", "more of the model")
    usual, of_policy, of_model = map(parser.add_argument_group, titles)
    for declared in stream_options({}):
        is_of_model = declared.name.startswith("mt_") or declared in TranslatorOptions.declared()
        if with_model or not is_of_model:
            group = usual if declared.name in _USUAL + _USUAL_LATENCY else of_model if is_of_model else of_policy
            declared.add_flag(group, numbers)


def add_own_flags(parser: argparse.ArgumentParser, arguments: Sequence[str], earlier: Any = None) -> None:
    """Add the flags of the researcher's own parts that `arguments` name, or else the `earlier` parsed ones."""
    scout = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("segmenter", "commit_rule"):
        scout.add_argument(flag_of(name), nargs="?", default=getattr(earlier, name, None))
    for declared in part_options(vars(scout.parse_known_args(arguments)[0]))[len(part_options({})) :]:
        if flag_of(declared.name) in parser._option_string_actions:
            raise UserError(f"a policy's option cannot be called {declared.name}: this command has that flag.")
        declared.add_flag(parser, parser.get_default("latency_type"))


class PolicyParser(argparse.ArgumentParser):
    """Parses one command line that may name a researcher's own part, whose flags are known only once it is named."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Add the flags of any such part, and parse."""
        if "--commit-rule" in self._option_string_actions:
            add_own_flags(self, sys.argv[1:] if args is None else args, namespace)
        return super().parse_known_args(args, namespace)


class FlagParser(PolicyParser):
    """Parses the flags of the model and the policy alone, and raises a UserError where argparse would exit."""

    def __init__(self, numbers: Numbers | None = None) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        add_stream_flags(self, numbers)

    def error(self, message: str) -> NoReturn:
        """Raise argparse's `message` as a UserError."""
        raise UserError(message)
