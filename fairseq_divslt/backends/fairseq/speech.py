"""Translates or transcribes growing sound with a Transformer of fairseq's speech_to_text task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from fairseq.data.audio.feature_transforms import CompositeAudioFeatureTransform

from fairseq_divslt.backends.base import Request
from fairseq_divslt.backends.language_tags import code_of, find_tag
from fairseq_divslt.backends.options import FAIRSEQ_ONLY, TranslatorOptions
from fairseq_divslt.backends.sound import Heard, SoundDriver
from fairseq_divslt.backends.spelling import Spacing, Spelling, piece_bytes
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.decoding.decoders import Decoder, as_encoded
from fairseq_divslt.decoding.layers import freeze
from fairseq_divslt.decoding.transformer import TransformerDecoder
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.media.audio import SPEECH_RATE
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.vocabulary import BOS, EOS, UNK

_FRAME, _HOP, _FOURIER = 400, 160, 512  # in samples, as in Kaldi's filter banks


class SpeechToTextBackend(SoundDriver):
    """Searches with an `s2t_transformer`. Its YAML file is in --mt-data, where it was trained, or beside it."""

    def __init__(self, options: TranslatorOptions) -> None:
        options.refuse(["prompt", *FAIRSEQ_ONLY[1:]], "a model of speech, whose YAML file describes its text")
        self.options, self._path, self.source_lang = options, Path(options.checkpoint), code_of(options.source_lang)
        config = (checkpoint := Checkpoint(self._path)).task_config
        folders = [options.data] if options.data else [Path(config.data), self._path.parent]
        config.data = str(next((one for one in folders if (one / config.config_yaml).is_file()), folders[-1]))
        try:
            self._network, task = checkpoint.build()
            data, symbols = task.data_cfg, task.target_dictionary.symbols
            self._transform = CompositeAudioFeatureTransform.from_config_dict(data.get_feature_transforms("", False))
        except (OSError, RuntimeError) as error:
            raise UserError(f"{self._path} needs its own data folder as --mt-data ({str(error)[:200]}).") from None
        subwords, self._bins = data.bpe_tokenizer.get("bpe"), data.input_feat_per_channel
        self._subsample = cast(Any, getattr(self._network.encoder, "subsample", None))
        is_rare = data.prepend_bos_and_append_tgt_lang_tag or subwords not in (None, "sentencepiece")
        if is_rare or not hasattr(self._subsample, "n_layers"):
            raise UserError(f"{self._path} must be an s2t_transformer that writes SentencePiece or whole words.")
        self.state_ms = 1000 * _HOP // SPEECH_RATE * 2**self._subsample.n_layers
        tags = {symbol[6:-1]: token for token, symbol in enumerate(symbols) if symbol.startswith("<lang:")}
        if data.prepend_tgt_lang_tag:
            self.forced_first = (tags[find_tag(options.target_lang, tags, "--mt-target-lang", options.checkpoint)],)
        silent, end = {BOS, EOS, *tags.values()}, b"" if subwords else b" "
        pieces = [b"" if token in silent else piece_bytes(symbol) + end for token, symbol in enumerate(symbols)]
        detokenise = getattr(task.build_tokenizer(None), "decode", str)
        self.spelling = Spelling(pieces, (EOS,), UNK, Spacing.RAW if subwords else Spacing.AFTER, detokenise)
        self.writes_spaces = not is_unspaced(code_of(options.target_lang) or "")
        self._layer = options.attention_layer_of(len(self._network.decoder.layers))

    def to(self, device: torch.device, precision: str | None = None) -> None:
        super().to(device)
        self._frozen = freeze(self._network.to(device).decoder, device, precision or self.options.precision)

    def states_for(self, slices: Sequence[bytes]) -> int:
        frames = 1 + max(sum(map(len, slices)) // 4 - _FRAME, 0) // _HOP
        return int(self._subsample.get_out_seq_lens_tensor(torch.tensor([frames])))

    def identity(self) -> dict[str, Any]:
        return self.options.as_values() | {"mt_checkpoint": self._path, "mt_data": None}

    def files(self) -> list[Path]:
        return [self._path]

    def _most_output(self, source: Heard) -> int:
        return int(self._network.decoder.max_positions()) - 1 - len(self.forced_first)

    def _encode(self, sources: Sequence[Heard]) -> Sequence[Any]:
        """Each is encoded alone, since the convolutions would let a batch's padding into its last states."""
        states = []
        for banks in (_filter_banks(heard.samples, self._bins) for heard in sources):
            features = torch.tensor(self._transform(banks) if self._transform else banks, device=self.device).float()
            encoded = self._network.encoder(features[None], torch.tensor([len(features)], device=self.device))
            states.append(encoded["encoder_out"][0][:, 0].to(self._frozen.embed_tokens.weight.dtype))
        return states

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> Decoder:
        layer = self._layer if attention else None
        return TransformerDecoder(self._frozen, as_encoded(encodings), attention_layer=layer)


def _filter_banks(samples: np.ndarray, bins: int) -> Any:
    """Return Kaldi's log-mel features (frames, bins), for which fairseq would need torchaudio."""
    tools = import_extra("transformers.audio_utils", "speech")
    mel = tools.mel_filter_bank(_FOURIER // 2 + 1, bins, 20, SPEECH_RATE / 2, SPEECH_RATE, None, "kaldi", True)
    sound = 2**15 * np.pad(samples, (0, max(_FRAME - len(samples), 0)))
    kaldi = {"power": 2, "center": False, "preemphasis": 0.97, "mel_floor": 2**-23, "remove_dc_offset": True}
    window = tools.window_function(_FRAME, "povey", periodic=False)
    return tools.spectrogram(sound, window, _FRAME, _HOP, _FOURIER, mel_filters=mel, log_mel="log", **kaldi).T
