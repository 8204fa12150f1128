"""The architectures that fairseq-train can name."""

from fairseq_divslt.models import iclp_lstm, sign  # noqa: F401
