"""The tasks that fairseq's commands can name, and what we add to fairseq's own `translation` task."""

from fairseq_divslt.tasks import (  # noqa: F401
    boundary_prediction,
    constituent_label_prediction,
    diverse_sign_translation,
    translation_vocabulary,
)
