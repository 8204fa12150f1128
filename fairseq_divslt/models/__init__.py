"""The architectures that fairseq-train can name."""

from fairseq_divslt.models import bert, gaslt, iclp_lstm, nslt, sign_transformer, transformer, tspnet, wait_k  # noqa: F401
