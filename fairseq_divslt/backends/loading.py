"""Opens the back end that `--mt-checkpoint` names."""

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.options import TranslatorOptions


def load_backend(options: TranslatorOptions) -> Backend:
    """Load the model. Its `to` then makes it ready on a device."""
    from fairseq_divslt.backends.fairseq_backend import FairseqBackend  # importing fairseq takes seconds

    return FairseqBackend(options)
