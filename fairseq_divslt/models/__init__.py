"""The architectures that fairseq-train can name."""

from fairseq_divslt.models import sign  # noqa: F401
