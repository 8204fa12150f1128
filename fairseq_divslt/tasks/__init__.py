"""The tasks that fairseq's commands can name."""

from fairseq_divslt.tasks import constituent_label_prediction, diverse_sign_translation  # noqa: F401
