"""The tasks that fairseq's commands can name, and what we add to fairseq's own `translation` task."""

from fairseq_divslt.tasks import classification, diverse_sign_translation, translation_vocabulary  # noqa: F401
