"""Narrows a corpus to the inputs that a model reads. A clip's glosses can stand in for all of them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from fairseq_divslt.corpora.sign.corpus import Clip, Corpus, CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def choose_inputs(corpus: Corpus, names: Sequence[str], training_split: str) -> CorpusSpec:
    """Describe `corpus` as if it held only the inputs with these `names` or, given none, only its first."""
    spec, held = corpus.spec, corpus.spec.inputs
    if list(names) == ["gloss"] and "gloss" not in held:
        glosses = Vocabulary.learn([clip.gloss for clip in gloss_clips(corpus, training_split)], "words")
        return CorpusSpec(spec.lang, "gloss", spec.normalised, spec.vocabulary, glosses)
    if "gloss" in names and len(names) > 1:
        raise UserError("--inputs gloss reads the glosses in place of the other inputs. Name it alone.")
    if absent := [name for name in names if name not in held]:
        cure = "Add poses with `divslt join`." if absent[0] == "pose" else f"Give --inputs {','.join(held)}."
        raise UserError(f"the model is to read {absent[0]}, and {corpus.folder} holds {' and '.join(held)}. {cure}")
    return spec if len(names) > 1 else held[names[0] if names else spec.input]


def gloss_clips(corpus: Corpus, split: str) -> list[Clip]:
    """Return the clips of `split` with their glosses as their only input."""
    clips = [
        replace(clip, path="", poses=None, skeleton=None, length=len(clip.gloss.split()))
        for clip in corpus.clips(split)
    ]
    if empty := [clip for clip in clips if not clip.length]:
        if len(empty) == len(clips):
            raise UserError(f"the model reads glosses, and the {split} split of {corpus.folder} has none.")
        logger.warning("%d clips have no glosses, and so an empty input: %s, ...", len(empty), empty[0].origin)
    return clips
