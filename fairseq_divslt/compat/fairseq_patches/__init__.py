"""Workarounds for faults of fairseq, a module for each job. Importing this package applies them all.

docs/install.md lists them for users, and tests/compat has a test of each. Those of the `translation` task are in
`tasks.translation_vocabulary`.

Two more faults need no patch. fairseq's diverse beam search crashes in one build and is barely diverse in the
other, so our tasks build `decoding.generator.Generator` from the same flags. SimulEval's faults are steered around
in `simul.agent`.
"""

from fairseq_divslt.compat.fairseq_patches import (  # noqa: F401
    batches,
    loading,
    missing_data,
    notices,
    saving,
    transformer,
    user_dir,
    workers,
)
from fairseq_divslt.compat.fairseq_patches.training import prefer_plain_attention

__all__ = ["prefer_plain_attention"]
