"""Importing this package registers the architectures that `fairseq-train --arch` can name."""

from fairseq_divslt.models import sentence_ends  # noqa: F401
from fairseq_divslt.models.sign import divslt_pretrained, gaslt, graph, nslt, transformer, tspnet  # noqa: F401
from fairseq_divslt.models.sign.gloss_systems import model  # noqa: F401
from fairseq_divslt.models.text import classifiers, wait_k  # noqa: F401
