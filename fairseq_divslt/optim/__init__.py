"""Importing this package registers the optimiser that `fairseq-train --optimizer` can name."""

from fairseq_divslt.optim import muon  # noqa: F401
