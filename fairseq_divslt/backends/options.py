"""How options are declared, and those of the translation model, whose flags start with `--mt-`.

An option is a field of a dataclass, which may lie in a researcher's own file. Its flag and its Python keyword both
follow from that one declaration.
"""

import argparse
import hashlib
import importlib.util
import math
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType, NoneType
from typing import Any, TypeVar, get_args, get_type_hints

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.text.tokenisers import TOKENISERS

_Base = TypeVar("_Base")
_TYPES = (int, float, str, bool, Path)

PRECISIONS = ("float32", "bfloat16", "float16", "int8")
MAX_TOP = 64  # translations of one sentence
SOURCE_FIELD = "{source}"
FAIRSEQ_ONLY: tuple[str, ...] = ("data", "source_tokenizer", "target_tokenizer", "sentencepiece", "bpe_codes")
FAIRSEQ_ONLY += ("target_sentencepiece", "target_bpe_codes")
_PREFIX = "mt_"  # without it, a flag could replace one of SimulEval's in silence
_UNPREFIXED = ("terms", "asr_checkpoint", "asr_policy")  # these are not about the translator alone
_SEARCH = ("beam", "lenpen", "max_len_a", "max_len_b", "precision", "attention_layer")


def option(
    default: Any,
    help: str = "",
    *,
    metavar: str | None = None,
    choices: Collection[str] | None = None,
    least: float | None = None,
    most: float | None = None,
    latency: bool = False,
) -> Any:
    """Declare a dataclass field as an option. Its annotation gives its type: int, float, str, bool or Path.

    `least` and `most` bound a number. `latency` marks a number that trades quality for latency, so that a sweep
    takes ranges of it and names its points by it.
    """
    described = {"help": help, "metavar": metavar, "choices": choices, "least": least, "most": most, "latency": latency}
    return field(default=default, metadata={"option": described})


def flag_of(name: str) -> str:
    """Return the flag for a Python keyword: `chunk_size` gives `--chunk-size`."""
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Option:
    """One declared option. `name` is its Python keyword, which may be the `attribute` with a prefix."""

    name: str
    attribute: str
    kind: type
    default: Any
    help: str = ""
    metavar: str | None = None
    choices: Collection[str] | None = None
    least: float | None = None
    most: float | None = None
    latency: bool = False

    def add_flag(self, group: "argparse._ActionsContainer", numbers: Callable[[type], Any] | None = None) -> None:
        """Add a flag whose value is None unless it is given. `numbers` makes a latency option's argument type."""
        shown = "" if self.default is None or self.kind is bool else f" ({self.default})"
        help = f"{self.help}{shown}".replace("%", "%%")
        if self.kind is bool:
            action: Any = argparse.BooleanOptionalAction if self.default else "store_true"
            group.add_argument(flag_of(self.name), action=action, default=None, help=help)
        else:
            kind = numbers(self.kind) if numbers and self.latency else self.kind
            group.add_argument(flag_of(self.name), type=kind, choices=self.choices, metavar=self.metavar, help=help)

    def checked(self, given: Any) -> Any:
        """Return a flag's or keyword's value in the option's type, or raise a UserError that says what it takes."""
        flag = flag_of(self.name)
        try:
            if isinstance(given, bool) != (self.kind is bool):
                raise ValueError
            value = given if self.kind is bool else self.kind(str(given))
        except ValueError:
            raise UserError(f"{flag} takes a value of type {self.kind.__name__}, not {given!r}.") from None
        if self.choices and value not in self.choices:
            raise UserError(f"{flag} {value}: choose among {', '.join(self.choices)}.")
        if self.kind is float and not math.isfinite(value):
            raise UserError(f"{flag} must be a finite number, not {value}.")
        if self.least is not None and value < self.least:
            raise UserError(f"{flag} must be at least {self.least}, not {value}.")
        if self.most is not None and value > self.most:
            raise UserError(f"{flag} must be at most {self.most}, not {value}.")
        return value


def declared_options(owner: type, prefix: str = "") -> tuple[Option, ...]:
    """Return the options that the fields of `owner` declare. A class that is no dataclass has none."""
    declared = [entry for entry in fields(owner) if "option" in entry.metadata] if is_dataclass(owner) else []
    hints, options = get_type_hints(owner) if declared else {}, []
    for entry in declared:
        kinds = [kind for kind in get_args(hints[entry.name]) or [hints[entry.name]] if kind is not NoneType]
        if len(kinds) != 1 or kinds[0] not in _TYPES or entry.default is MISSING:
            raise UserError(f"{owner.__name__}.{entry.name} must be annotated as an int, float, str, bool or Path.")
        options.append(Option(prefix + entry.name, entry.name, kinds[0], entry.default, **entry.metadata["option"]))
    return tuple(options)


def given_values(owner: type, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the checked arguments for `owner` that are among `values`. None stands for an option that is not given."""
    given = [declared for declared in declared_options(owner, prefix) if values.get(declared.name) is not None]
    return {declared.attribute: declared.checked(values[declared.name]) for declared in given}


def import_class(path: str, base: type[_Base]) -> type[_Base]:
    """Import the subclass of `base` that `path` names, as `FILE.py:CLASS` or `MODULE:CLASS`."""
    place, _, name = path.rpartition(":")
    found = getattr(_import_file(Path(place).resolve()) if place.endswith(".py") else _import_module(place), name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{place} has no class {name} that derives from {base.__name__}.")
    if unread := [key for key, value in vars(found).items() if "option" in getattr(value, "metadata", ())]:
        raise UserError(f"{path} declares the option {unread[0]}, and so must be decorated with @dataclass.")
    return found


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (ModuleNotFoundError, ValueError) as error:
        if name and not f"{name}.".startswith(f"{getattr(error, 'name', '')}."):
            raise  # the researcher's own import fails, and its traceback shows where
        raise UserError(f"there is no module {name}. Add it to PYTHONPATH, or give FILE.py:CLASS.") from None


@cache
def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"there is no file {path}.")
    name = f"divslt_own_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"  # two files may have the same stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up there
    sys.path.append(str(path.parent))  # so that it can import the files beside it
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class TranslatorOptions:
    """Which model translates, and how it searches. What is None comes from the checkpoint or its data folder."""

    checkpoint: str = option(
        None, 'a fairseq checkpoint, several joined by ":", a sign model, or a Hugging Face model', metavar="CKPT"
    )
    prompt: str | None = option(None, "a Hugging Face model's instruction, with {source} in it", metavar="TEXT")
    source_lang: str | None = option(None, "the source's language, or its tag in a multilingual model", metavar="CODE")
    target_lang: str | None = option(None, "the target's language, or its tag in a multilingual model", metavar="CODE")
    data: Path | None = option(None, "its data-bin (default: the one it was trained on)", metavar="DATA_BIN")
    source_tokenizer: str | None = option(None, "default: as the data-bin says, else none", choices=TOKENISERS)
    target_tokenizer: str | None = option(None, "default: as the data-bin says, else none", choices=TOKENISERS)
    sentencepiece: Path | None = option(None, "its SentencePiece model (default: the data-bin's)", metavar="MODEL")
    bpe_codes: Path | None = option(None, "its subword-nmt or fastBPE codes", metavar="CODES")
    target_sentencepiece: Path | None = option(None, "the target's, if each side has its own", metavar="MODEL")
    target_bpe_codes: Path | None = option(None, "the target's, if each side has its own", metavar="CODES")
    encoder: str | None = option(None, "a sign model's frozen encoder, if that has moved", metavar="NAME")
    lowercase: bool = option(False, "lower-case the source")
    beam: int = option(4, "beam size; Whisper's default is 1", metavar="N", least=1, most=128)
    lenpen: float = option(1.0, "length penalty", metavar="P")
    max_len_a: float = option(2.0, "see --mt-max-len-b", metavar="A", least=0, most=1_000_000)
    max_len_b: int = option(10, "an unfinished sentence of n tokens yields at most A * n + B", metavar="B", least=0)
    precision: str = option("float32", "the precision of its weights", choices=PRECISIONS)
    attention_layer: int | None = option(
        None, "the decoder layer that AlignAtt reads, from 1 (default: two thirds of the way up)", metavar="N", least=1
    )
    context: int | None = option(None, "show a chat model so many earlier sentences", metavar="N", least=1, most=20)
    terms: Path | None = option(
        None, "for Whisper and chat models: a name or term on each line, or SOURCE = TARGET", metavar="FILE"
    )
    asr_checkpoint: str | None = option(None, "a recogniser of speech in front of a text model", metavar="CKPT")
    asr_policy: str | None = option(None, "the recogniser's own flags, such as '--lag-ms 480'", metavar="FLAGS")
    repeats_usual_beam: bool = False  # the default was given as --mt-beam, so it holds for every model

    def __post_init__(self) -> None:
        if self.checkpoint is None:
            raise UserError("give the translation model as --mt-checkpoint.")
        if self.asr_policy and not self.asr_checkpoint:
            raise UserError("--asr-policy is for a recogniser. Give --asr-checkpoint too, or leave it out.")
        if self.max_len_a + self.max_len_b < 1:
            raise UserError("--mt-max-len-a and --mt-max-len-b must allow at least one token.")
        if self.prompt is not None and self.prompt.count(SOURCE_FIELD) != 1:
            raise UserError(f"--mt-prompt {self.prompt!r} must hold {SOURCE_FIELD} once, where the source is to stand.")

    @classmethod
    def declared(cls) -> tuple[Option, ...]:
        """Return the options, under the names of their Python keywords, such as `mt_beam`."""
        return tuple(replace(declared, name=_keyword(declared.name)) for declared in declared_options(cls))

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "TranslatorOptions":
        """Take the options from parsed flags or Python keywords, among which others are passed over."""
        given = {o.attribute: o.checked(values[o.name]) for o in cls.declared() if values.get(o.name) is not None}
        return cls(**given, repeats_usual_beam=given.get("beam") == cls.beam)

    def beam_or(self, usual: int) -> int:
        """Return the beam size that was given, or else the `usual` one of a kind of model."""
        return self.beam if self.repeats_usual_beam or self.beam != type(self).beam else usual

    def read_terms(self) -> list[tuple[str, str]]:
        """Return each of the `terms` in the source's language and in the target's."""
        lines = [re.split(r"[=\t]", line.strip(), maxsplit=1) for line in read_lines(self.terms)] if self.terms else []
        return [(sides[0].strip(), sides[-1].strip()) for sides in lines if sides[0]]

    def as_values(self) -> dict[str, Any]:
        """Return every option's value, by its Python keyword."""
        return {declared.name: getattr(self, declared.attribute) for declared in self.declared()}

    def refuse(self, names: Iterable[str], kind: str) -> None:
        """Raise a UserError if any option in `names` is given, since this `kind` of model has no use for it."""
        for name in names:
            if getattr(self, name) is not None:
                raise UserError(f"leave out {flag_of(_keyword(name))}: {self.checkpoint} is {kind}.")

    def attention_layer_of(self, layers: int) -> int:
        """Return which of a decoder's `layers` AlignAtt reads, from 0. By default it is two thirds of the way up."""
        chosen = self.attention_layer or max(1, round(2 * layers / 3))
        if chosen > layers:
            raise UserError(f"--mt-attention-layer {chosen}: {self.checkpoint} has {layers} decoder layers.")
        return chosen - 1

    def search_flags(self) -> list[str]:
        """Return the flags that set the search otherwise than by default."""
        return [flag_of(_PREFIX + name) for name in _SEARCH if getattr(self, name) != getattr(type(self), name)]


def _keyword(attribute: str) -> str:
    return attribute if attribute in _UNPREFIXED else _PREFIX + attribute


def check_top(top: int) -> None:
    """Refuse to give `top` translations of a sentence, if that is too many."""
    if not 1 <= top <= MAX_TOP:
        raise UserError(f"ask for 1 to {MAX_TOP} translations of a sentence, not {top}.")


def add_translator_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each of the translation model's options."""
    group = parser.add_argument_group("translation model")
    for declared in TranslatorOptions.declared():
        if declared.name not in (*_UNPREFIXED, "mt_context"):  # which are for streams
            declared.add_flag(group)
