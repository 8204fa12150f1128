"""What all feeds have in common."""

from fairseq_divslt.web.models import ServedModel, Setting
from fairseq_divslt.web.sentences import Sentences


class Feed:
    """Holds the captioner of one source, which starts under the policy of `setting`."""

    def __init__(self, model: ServedModel, setting: Setting) -> None:
        self.model = model
        self._open(setting, long_form=model.reads == "signing")
        self._sentences = Sentences(model.writes_spaces)

    def close(self) -> None:
        """Give up what the feed holds. It is not used again."""
        self._captioner.close()

    def _open(self, setting: Setting, long_form: bool) -> None:
        self._setting, self._captioner = setting, self.model.open(setting, long_form)
