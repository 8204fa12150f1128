"""Translates one's own clips with a sign model's checkpoint, and nothing else."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import torch
from fairseq import utils
from fairseq.dataclass.configs import GenerationConfig

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset
from fairseq_divslt.corpora.sign.extractors import Extractor
from fairseq_divslt.corpora.sign.new_clips import ClipOpener
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.models.sign.frozen_cnn import FrozenCnn
from fairseq_divslt.tasks.sign_search import SearchConfig, build_search

__all__ = ["SignTranslator", "Translation"]

logger = logging.getLogger(__name__)

MAX_TOP = 64
_PAPER_BEAM, _PAPER_STRENGTH = 5, 0.5


@dataclass(frozen=True)
class Translation:
    """One translation of a clip."""

    text: str
    score: float  # the model's mean log-probability a token, in nats


class SignTranslator:
    """Translates clips with the sign model in `checkpoint`.

    A clip is the path of what the model was trained on, or of a video if its poses or features were made from video.
    For a model of glosses it is the glosses themselves. `encoder` names the frozen encoder behind the model's features,
    if that has moved since they were cached.
    """

    def __init__(self, checkpoint: str | PathLike[str], device: str = "cpu", encoder: str | None = None) -> None:
        stored = Checkpoint(Path(checkpoint))
        if stored.task_config._name != "diverse_sign_translation":
            raise UserError(f"{checkpoint} was not trained with --task diverse_sign_translation.")
        self._model, task = stored.build()
        self._spec, self._device = task.spec, find_device(device)
        self._model.to(self._device)
        self._encoder_source, self._opener = encoder, ClipOpener(self._spec, self._load_encoder)

    def translate(
        self, clips: Iterable[str | PathLike[str]], top: int = 3, consensus: float | None = None
    ) -> list[list[Translation]]:
        """Return each clip's `top` different translations, best first.

        The search is the paper's diverse beam search or, given its diversity as `consensus`, diverse consensus search.
        All clips are checked before any is translated.
        """
        if isinstance(clips, str | PathLike):
            raise TypeError("give a list of clips, even for one")
        if not 1 <= top <= MAX_TOP:
            raise UserError(f"ask for 1 to {MAX_TOP} translations a clip, not {top}.")
        beam = max(top, _PAPER_BEAM)
        options = GenerationConfig(beam=beam, nbest=top, diverse_beam_strength=_PAPER_STRENGTH)
        if consensus is None:
            options.diverse_beam_groups = beam
        search = build_search(SearchConfig(consensus=consensus, seed=1), options, self._spec)
        assert search
        cfg = self._model.cfg
        limits = InputLimits(cfg.frame_size, cfg.max_frames, cfg.max_target_positions)
        translations = []
        for clip in self._open(clips):
            dataset = SignDataset(
                [clip if self._spec.glosses else self._opener.extract(clip)], self._spec, limits, None
            )
            batch = utils.apply_to_sample(self._to_device, dataset.collater([dataset[0]]))
            (found,) = search.generate([self._model], batch)
            translations.append([Translation(search.to_text(h["tokens"].tolist()), h["score"]) for h in found[:top]])
        return translations

    def _load_encoder(self, extractor: Extractor) -> FrozenCnn:
        assert extractor.frame_size
        try:
            return FrozenCnn(self._encoder_source or extractor.source, extractor.frame_size, str(self._device), False)
        except UserError as error:
            raise UserError(
                f"the model's features came from {extractor.describe()}: {error} If it has moved, give --encoder."
            ) from None

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._device)

    def _open(self, clips: Iterable[str | PathLike[str]]) -> list[Clip]:
        opened, problems = [], []
        for given in clips:
            try:
                clip = self._glosses(str(given)) if self._spec.glosses else self._opener.check(Path(given))
            except UserError as error:
                problems.append(str(error))
                continue
            clip.references, clip.origin = [""], clip.origin or str(given)
            opened.append(clip)
        raise_problems(problems)
        return opened

    def _glosses(self, text: str) -> Clip:
        known = set(self._spec.glosses.symbols)
        unknown = [gloss for gloss in text.split() if gloss not in known]
        if unknown == text.split():
            examples = " ".join(self._spec.glosses.stored["symbols"][:3])
            raise UserError(f"this model reads glosses, such as {examples!r}, and knows none of {text!r}.")
        if unknown:
            logger.warning("%s: the model does not know %s (letter case counts)", text, ", ".join(unknown))
        return Clip(text, [], gloss=text, length=len(text.split()))
