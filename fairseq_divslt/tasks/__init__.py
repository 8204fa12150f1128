"""The tasks that fairseq's commands can name."""

from fairseq_divslt.tasks import boundary_prediction, constituent_label_prediction, diverse_sign_translation  # noqa: F401
