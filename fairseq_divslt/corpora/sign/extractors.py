"""An extractor is what turned video into a corpus's poses or features: a pose estimator, or a frozen image encoder."""

from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Extractor:
    """Enough to find the same extractor again, and to tell it from another of the same name."""

    kind: str  # "mediapipe" or "encoder"
    source: str = ""  # an encoder's Hugging Face name, or the absolute path of its folder or checkpoint
    version: str = ""  # MediaPipe's version, unknown for a user's own poses; or a digest of the encoder's weights
    frame_size: int | None = None  # the side of the crop that an encoder was given

    def describe(self) -> str:
        """Name the extractor, for a message or a model card."""
        if self.kind == "mediapipe":
            return f"MediaPipe Holistic {self.version}".strip()
        return f"the frozen encoder {self.source} (weights {self.version[:8]}) at {self.frame_size} pixels"

    def gives_the_same_features(self, other: "Extractor") -> bool:
        """Tell whether both are one encoder, wherever each was loaded from."""
        return replace(self, source="") == replace(other, source="")

    def portable(self) -> "Extractor":
        """Return the extractor with a local path cut to its last name, for a model that is to be published."""
        return replace(self, source=Path(self.source).name) if Path(self.source).is_absolute() else self
