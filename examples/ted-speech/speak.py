"""Has Piper read test talks aloud, and writes the files that a sweep takes: speak.py TED OUT [TALK...]."""

import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import piper
import soundfile
import yaml
from huggingface_hub import hf_hub_download

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PAUSE = 0.4  # seconds after each sentence


def main(ted: Path, out: Path, chosen: list[str]) -> None:
    """Speak the `chosen` talks, or else all. The voice has no random variation, so every run gives the same sound."""
    rows = zip(*((ted / f"test.{end}").read_text("utf-8").splitlines() for end in ("ids", "en", "de")), strict=True)
    talks = {name: list(lines) for name, lines in groupby(rows, lambda row: row[0])}
    if unknown := set(chosen) - talks.keys():
        sys.exit(f"{ted} has no talk {min(unknown)}. It has {' '.join(talks)}.")
    voice = piper.PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")))
    rate, steady = voice.config.sample_rate, piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    out.mkdir(parents=True, exist_ok=True)
    cuts, references = [], []
    for name in chosen or talks:
        with soundfile.SoundFile(out / f"{name}.wav", "w", rate, 1) as file:
            for _, english, german in talks[name]:
                start = file.tell() / rate
                for part in voice.synthesize(english, steady):
                    file.write(part.audio_float_array)
                cuts.append({"wav": f"{name}.wav", "offset": start, "duration": file.tell() / rate - start})
                references.append(f"{german}\n")
                file.write(np.zeros(round(PAUSE * rate)))
    (out / "cuts.yaml").write_text(yaml.safe_dump(cuts, default_flow_style=None), "utf-8")
    (out / "references.de").write_text("".join(references), "utf-8")
    (out / "talks.txt").write_text("".join(f"{name}.wav\n" for name in chosen or talks), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
