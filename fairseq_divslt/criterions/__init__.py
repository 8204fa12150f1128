"""Registers the criterions that `fairseq-train --criterion` can name."""

from fairseq_divslt.criterions import pretraining, reward, supervised  # noqa: F401
