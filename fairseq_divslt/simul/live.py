"""Simultaneous translation from Python: words go in, and text comes out as it is committed."""

from functools import cache
from os import PathLike
from typing import Any

from fairseq_divslt.backends.declarations import flag_of
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.policy import policy_options
from fairseq_divslt.simul.typed_stream import TypedStream

_loader_for = cache(ModelLoader)  # by device


class LiveTranslator:
    """One stream of text. The `options` are the agent's flags, with underscores, as in `chunk_size=2`.

    Joined together, the texts that `read` and `finish` return are the sentence's translation. Translators with the
    same model, `mt_` options and device share one loaded copy of it. Each may run in a thread of its own.
    """

    def __init__(self, mt_checkpoint: str | PathLike[str], *, device: str = "cpu", **options: Any) -> None:
        values = {name: value for name, value in options.items() if value is not None and value is not False}
        known = {declared.name: declared for declared in (*TranslatorOptions.declared(), *policy_options(values))}
        values |= {name: False for name in known if known[name].default is True and options.get(name) is False}
        if unknown := sorted(values.keys() - known.keys()):
            raise UserError(f"there is no option {unknown[0]}, as the agent has no flag {flag_of(unknown[0])}.")
        self._typed = TypedStream(*_loader_for(device).open({**values, "mt_checkpoint": mt_checkpoint}))

    def read(self, words: str) -> str:
        """Take one or more whole words, and return the text that they let us commit, which is often none.

        A sentence that outgrows the model raises a UserError, and the next call starts a new one.
        """
        try:
            return "".join(self._typed.read(words, complete=True))
        except UserError:
            self._typed.reset()
            raise

    def finish(self, words: str = "") -> str:
        """Take the last words of the sentence or talk, if any are left, and return the rest of its translation."""
        try:
            return "".join(self._typed.finish(words))
        finally:
            self._typed.reset()
