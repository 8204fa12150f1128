"""Workarounds for faults of fairseq. Importing this package applies them all.

docs/install.md lists them for users, and tests/compat has a test of each. Those of the `translation` task are in
`tasks.translation_vocabulary`. fairseq's diverse beam search, which crashes in one build and is barely diverse in the
other, is not patched: our tasks build their own search from the same flags.
"""

from fairseq_divslt.compat.fairseq_patches import checkpoints, commands, training, transformer  # noqa: F401
