"""Importing this package registers the criterions that `fairseq-train --criterion` can name."""

from fairseq_divslt.criterions import max_reward_rl, supervised, vision_language_pretraining  # noqa: F401
