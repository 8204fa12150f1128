"""The tasks that fairseq's commands can name."""

from fairseq_divslt.tasks import diverse_sign_translation  # noqa: F401
