"""Refuses a source that a stream cannot take, and warns of one that it would translate badly without a sign of it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fairseq_divslt.backends.base import Backend, check_lengths
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.intake import LONGEST_CLIP, too_long_for_a_sentence
from fairseq_divslt.simul.policies.predicted import PredictingSegmenter
from fairseq_divslt.simul.policy import Policy
from fairseq_divslt.simul.sources.characters import has_characters
from fairseq_divslt.simul.sources.clips import ClipUnits
from fairseq_divslt.simul.sources.files import is_timed
from fairseq_divslt.simul.sources.units import Unit, text_prefix
from fairseq_divslt.simul.talks.finder import length_in_words
from fairseq_divslt.simul.talks.stops import Stop, stop_of
from fairseq_divslt.text.writing import looks_unspaced

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_backend import SignBackend

_LONG_CLIP = 30_000  # milliseconds; a longer clip is taken for a recording, unless the model knows its own longest
LONGEST_SENTENCE = 100  # words; a longer line is taken for a talk
_FEW_SENTENCES, _FEW_WORDS = 3, 30  # and so is a line with at least this many of both
_SAMPLE = 2000  # words by which a source's language is judged


def check_sources(sources: Sequence[Sequence[Unit]], path: Path, backend: Backend, policy: Policy) -> list[str]:
    """Raise a UserError for sources, read from `path`, that cannot be translated. Return warnings of the rest."""
    check_times(policy, is_timed(sources))
    if any(isinstance(units, ClipUnits) != backend.reads_frames for units in sources):
        raise UserError(f"{backend.options.checkpoint} reads {backend.input}, which {path} does not hold.")
    if backend.reads_frames:
        return list(_check_clips(cast(Sequence[ClipUnits], sources), cast("SignBackend", backend), policy))
    if backend.input == "gloss" and any(sources) and not any(map(_gloss_test(backend), chain(*sources))):
        examples = " ".join(cast("SignBackend", backend).checkpoint.spec.glosses.stored["symbols"][:3])
        raise UserError(f"{backend.options.checkpoint} reads glosses, such as {examples!r}, and knows none in {path}.")
    if not backend.takes_raw_text and any(not u.spaced and has_characters(u.text) for u in chain(*sources)):
        raise UserError(
            f"{path} has no spaces between its words, and {backend.options.checkpoint} was trained on text that has. "
            "Split the source as in training, or name the tokeniser, as with --mt-source-tokenizer mecab."
        )
    if policy.long_form:
        check_lengths(backend, (max((unit.text for unit in units), key=len, default="") for units in sources), path)
    else:
        try:
            check_lengths(backend, (text_prefix(units).text for units in sources), path)
        except UserError as error:
            raise UserError(f"{error} If it is a whole talk, add --long-form.") from None
    return [f"{path}: {warning}" for warning in source_warnings(sources, backend, policy)]


def check_times(policy: Policy, timed: bool) -> None:
    """Refuse a policy that counts milliseconds, unless the source is `timed`."""
    if not timed and (policy.segmenter.needs_times or policy.commit_rule.needs_times):
        raise UserError(
            f"{policy.setting or policy.name} needs a source with times: Whisper's JSON, CTM or subtitles. "
            "For plain text, count words."
        )


def source_warnings(sources: Sequence[Sequence[Unit]], backend: Backend, policy: Policy) -> Iterator[str]:
    """Yield what the user should know of translating `sources` in this way."""
    if backend.input == "gloss":
        unknown = [unit.text for unit in filterfalse(_gloss_test(backend), chain(*sources))]
        if examples := ", ".join(list(dict.fromkeys(unknown))[:5]):
            yield f"the model does not know {len(unknown)} of the glosses, such as {examples} (letter case counts)."
    if not policy.long_form and any(_looks_like_talk(units, backend.source_lang) for units in sources):
        yield (
            "a line looks like a whole talk. A model takes it as one sentence, and may drop most of it. "
            "Add --long-form to have its sentences found."
        )
    if not backend.takes_raw_text and looks_unspaced(text_prefix(units).text for units in sources):
        yield (
            f"the source has no spaces between its words, and {backend.options.checkpoint} was trained on text that "
            "has. Split it as in training, or name the tokeniser, as with --mt-source-tokenizer mecab."
        )
    if isinstance(policy.segmenter, PredictingSegmenter):
        words = [unit.text for unit in islice(chain(*sources), _SAMPLE)]
        if policy.segmenter.predictor.is_foreign(words, backend.source_lang):
            yield (
                f"{policy.segmenter.segmenter_checkpoint} seems to be a label model for another language than the "
                "source's, so its cuts will mean little. Train one on trees of this language."
            )


def _gloss_test(backend: Backend) -> Callable[[Unit], bool]:
    """Return what tells whether a model of glosses knows a unit."""
    known = set(cast("SignBackend", backend).checkpoint.spec.glosses.symbols)
    return lambda unit: unit.text in known


def _check_clips(clips: Sequence[ClipUnits], backend: "SignBackend", policy: Policy) -> Iterator[str]:
    checkpoint = backend.checkpoint
    for clip in clips:
        if clip.checkpoint.rate != checkpoint.rate and not clip.has_own_times:
            raise UserError(f"{clip.path} states no frame rate, and the models differ in theirs. Sweep each by itself.")
    longest = max(clips, key=lambda clip: clip[-1].time or 0, default=None)
    if longest is None or policy.long_form:
        return
    if (duration := longest[-1].time or 0) > LONGEST_CLIP:
        raise too_long_for_a_sentence(str(longest.path))
    if duration > (2000 * checkpoint.longest_clip / checkpoint.rate if checkpoint.longest_clip else _LONG_CLIP):
        yield (
            f"{longest.path} lasts {duration / 1000:.0f} seconds. A model takes it as one sentence, and may drop most "
            "of it. Add --long-form to have its sentences found."
        )


def _looks_like_talk(units: Sequence[Unit], lang: str | None) -> bool:
    words = sum(length_in_words(unit) for unit in units)
    if not _FEW_WORDS <= words <= LONGEST_SENTENCE:
        return words > LONGEST_SENTENCE
    return sum(stop_of(unit.text, lang, cased=True) is Stop.SURE for unit in units) >= _FEW_SENTENCES
