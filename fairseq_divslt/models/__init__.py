"""The architectures that fairseq-train can name."""

from fairseq_divslt.models.sign import gaslt, graph, nslt, sign_transformer, transformer, tspnet  # noqa: F401
from fairseq_divslt.models.text import bert, iclp_lstm, wait_k  # noqa: F401
