"""Loads each model once, however many streams use it."""

import shlex
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.loading import load_backend
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.flags import FlagParser
from fairseq_divslt.simul.policies.parts import Predictor, Resources
from fairseq_divslt.simul.policies.policy import Policy, build_policy
from fairseq_divslt.simul.sources.speech import RecognisedInput
from fairseq_divslt.simul.stream import Stream


class ModelLoader:
    """Hands out back ends and policies whose models are shared for as long as something uses them.

    Without a `device`, the models wait for `to`: SimulEval names the device only after it has built the agent.
    """

    def __init__(self, device: str | None) -> None:
        self._device = None if device is None else find_device(device)
        self._loaded: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = threading.RLock()  # a recogniser is loaded while its translator is

    def open(self, values: Mapping[str, Any]) -> tuple[Backend, Policy]:
        """Return the back end and the policy that the options' `values` describe."""
        backend = self.backend(values)
        return backend, self.policy(values, backend)

    def policy(self, values: Mapping[str, Any], backend: Backend, shared: Collection[str] = ()) -> Policy:
        """Return the policy for `backend` that the options' `values` describe. It need not use the `shared` ones."""
        in_use = []  # keeps a predictor that is loaded to choose the policy until that policy holds it

        def predictor(path: Path) -> Predictor[Any]:
            in_use.append(self.predictor(path))
            return in_use[-1]

        return build_policy(values, Resources(backend, backend.count_tokens, predictor), shared)

    def backend(self, values: Mapping[str, Any]) -> Backend:
        """Return the back end that the options' `values` describe."""
        options = TranslatorOptions.from_values(values)
        backend: Backend = self._shared(options, options.checkpoint, lambda: self._load(options))
        return backend

    def predictor(self, path: Path) -> Predictor[Any]:
        """Return the label or boundary model at `path`."""
        from fairseq_divslt.simul.policies.trained_predictors import load_predictor  # no other policy needs fairseq

        predictor: Predictor[Any] = self._shared(path, str(path), lambda: load_predictor(path))
        return predictor

    def to(self, device: str, precision: str | None = None) -> None:
        """Make the models that are loaded ready on `device`. `precision` overrides that of the translators."""
        self._device = find_device(device)
        for model in self._loaded.values():
            model.to(self._device, *([precision] if isinstance(model, Backend) else []))

    def _load(self, options: TranslatorOptions) -> Backend:
        """Load the model, and put any recogniser in front of it, which is to hear the language that the model reads."""
        backend = load_backend(options)
        if options.asr_checkpoint:
            usual = {"mt_checkpoint": options.asr_checkpoint, "mt_source_lang": backend.source_lang}
            try:
                given = vars(FlagParser().parse_args(shlex.split(options.asr_policy or "")))
            except (UserError, ValueError) as error:
                raise UserError(f"--asr-policy: {error}") from None
            values = usual | {"terms": options.terms} | {key: v for key, v in given.items() if v is not None}
            heard = TranslatorOptions.from_values(values)
            model = self._shared((heard, "recogniser"), heard.checkpoint, lambda: load_backend(heard, transcribes=True))
            RecognisedInput.join(model, backend)
            backend.recogniser = partial(Stream, model, self.policy(values, model))
        return backend

    def _shared(self, description: Hashable, checkpoints: str, load: Callable[[], Any]) -> Any:
        key = description, Path.cwd(), _versions(checkpoints)
        with self._lock:
            model = self._loaded.get(key)
            if model is None:
                model = load()
                if self._device is not None:
                    model.to(self._device)
                self._loaded[key] = model
            return model


def _versions(checkpoints: str) -> tuple[tuple[int, int], ...]:
    """Return what changes when one of the files or folders is written anew, as by further training."""
    paths = [Path(name) for name in checkpoints.split(":")]
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]
    return tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files)
