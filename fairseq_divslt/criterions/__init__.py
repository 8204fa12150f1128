"""Importing this package registers the criterions that `fairseq-train --criterion` can name."""

from fairseq_divslt.criterions import (  # noqa: F401
    gloss_recognition,
    max_reward_rl,
    multi_ref_cross_entropy,
    vision_language_pretraining,
)
