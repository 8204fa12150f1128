"""The architectures that fairseq-train can name."""

from fairseq_divslt.models import gaslt, iclp_lstm, nslt, sign_transformer, transformer, tspnet  # noqa: F401
