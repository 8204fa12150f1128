"""Encodes one sentence while its frames, or glosses, arrive. Nothing here can depend on a frame that has yet to come.

A model that was trained with --streaming keeps its state. Any other encodes all that has arrived as if that were a
clip, so that at the end it gives what it gives for the whole clip. Glosses get their closing token only then.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairseq_divslt.corpora.sign.augmentation import choose_frames, crop_frames, is_kept
from fairseq_divslt.corpora.sign.pose_augmentation import face_camera
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import Frame
from fairseq_divslt.media.poses.features import NoSignerError, RunningFeatures, pose_features
from fairseq_divslt.media.poses.reading import Signer
from fairseq_divslt.models.sign.base import SignModel
from fairseq_divslt.models.sign.batch_norm import PLAIN_NORM
from fairseq_divslt.models.sign.front_ends import Cnn
from fairseq_divslt.models.sign.temporal import TemporalCache
from fairseq_divslt.models.sign.transformer import DivsltEncoder
from fairseq_divslt.storage.limits import MAX_FRAMES
from fairseq_divslt.text.vocabulary import EOS

_MOST_NEW = 128  # frames that wait to be encoded, as pictures perhaps


def start_sentence(model: SignModel) -> "GrowingSentence":
    """Return an empty sentence for `model`, which must be in evaluation mode."""
    return _Cached(model) if model.cfg.streaming else _Reencoded(model)


class GrowingSentence:
    """Holds a sentence's source so far, and gives its encoding. The work is done when that is asked for."""

    def __init__(self, model: SignModel) -> None:
        self._model, self._device = model, next(model.parameters()).device
        self._new: list[Any] = []
        self._length, self.ended = 0, False
        self._times: list[float] = []  # of the frames that the encoder has read
        self._encoded: Encoded | None = None
        self._is_current = True

    def __len__(self) -> int:
        return self._length

    @torch.no_grad()
    def add(self, frames: Sequence[Frame] | Sequence[str]) -> None:
        """Append frames or, for a model that reads them, glosses."""
        if self.ended or isinstance(frames, str):
            raise ValueError("the sentence has ended" if self.ended else "give a list of glosses, even for one")
        for frame in frames:
            self._new.append(frame)
            self._length, self._is_current = self._length + 1, False
            if len(self._new) == _MOST_NEW:
                self._take_new()

    def finish(self) -> None:
        """Signal that the source has ended."""
        if not self.ended:
            self.ended, self._is_current = True, False

    @torch.no_grad()
    def encoded(self) -> Encoded | None:
        """Return the encoder's output as a batch of one, or None while it has no state or has seen no signer."""
        if not self._is_current and self._length:
            self._take_new()
            self._encoded, self._is_current = self._encode(), True
        return self._encoded

    def state_times(self) -> list[float | None]:
        """Return, for each state of `encoded`, the end of its last frame, or the count of glosses up to its own.

        A state that stands for no part of the source, such as a text model's language tag, has None.
        """
        if (encoded := self.encoded()) is None:
            return []
        frames = self._model.last_frames(encoded, len(self._times))
        return [None if frame is None else self._times[frame] for frame in frames]

    def _take_new(self) -> None:
        new, self._new = self._new, []
        if new:
            first, reads_glosses = self._length - len(new), self._model.spec.glosses is not None
            self._take(new, [first + n + 1.0 if reads_glosses else frame.end for n, frame in enumerate(new)])

    def _take(self, frames: list[Any], times: list[float]) -> None:
        raise NotImplementedError

    def _encode(self) -> Encoded | None:
        raise NotImplementedError

    def _as_input(self, frames: list[Any]) -> Tensor:
        """Return glosses, features or pictures as the front end takes them."""
        spec = self._model.spec
        if spec.glosses:
            return torch.tensor([spec.glosses.encode(gloss)[0] for gloss in frames], device=self._device)
        values = np.stack([frame.values for frame in frames])
        values = crop_frames(values, self._model.cfg.frame_size, None) if spec.input == "video" else values
        return torch.from_numpy(values).to(self._device)


class _Cached(GrowingSentence):
    """Encodes each frame once."""

    def __init__(self, model: SignModel) -> None:
        super().__init__(model)
        self._cache = EncoderCache(model.encoder)
        self._poses = RunningFeatures(model.spec.skeleton) if model.spec.skeleton else None
        self._states: list[Tensor] = []

    def _take(self, frames: list[Any], times: list[float]) -> None:
        model = self._model
        numbers = range(self._length - len(frames), self._length)
        kept = [n for n, number in enumerate(numbers) if model.spec.glosses or is_kept(number, model.cfg.max_frames)]
        if self._poses:
            poses = self._poses(np.stack([frame.values for frame in frames]))
            source = torch.from_numpy(poses).flatten(1).to(self._device)
        else:
            source = self._as_input(frames)
        if kept:
            self._times += [times[n] for n in kept]
            self._states.append(self._cache.extend(model.encoder.front_end(source[kept]), False))

    def _encode(self) -> Encoded | None:
        if self.ended:
            last = torch.tensor([EOS], device=self._device)
            vectors = self._model.encoder.front_end(last) if self._model.spec.glosses else None
            self._states.append(self._cache.extend(vectors, True))
        self._states = [states := torch.cat(self._states)]
        if not len(states) or (self._poses and not self._poses.has_seen_signer):
            return None
        padding = torch.zeros(1, len(states), dtype=torch.bool, device=self._device)
        return {"encoder_out": [states[:, None]], "encoder_padding_mask": [padding]}


class _Reencoded(GrowingSentence):
    """Encodes all frames again whenever there are more. A picture passes a CNN of single frames only once."""

    def __init__(self, model: SignModel) -> None:
        super().__init__(model)
        self._keeps_vectors = isinstance(getattr(model.encoder, "front_end", None), Cnn)
        self._parts: list[Tensor] = []
        self._poses: list[Frame] = []
        self._all_times: list[float] = []

    def _take(self, frames: list[Any], times: list[float]) -> None:
        model = self._model
        if model.spec.glosses and self._length >= model.cfg.max_frames:
            raise UserError(f"{self._length} glosses are too many for one sentence of this model. Cut it.")
        if self._length > MAX_FRAMES:
            raise UserError(f"a sentence is over the limit of {MAX_FRAMES:,} frames. Cut it.")
        self._all_times += times
        if model.spec.input == "pose":
            self._poses += frames
        else:
            self._poses += [frame.poses for frame in frames] if model.spec.poses else []
            source = self._as_input(frames)
            self._parts.append(model.encoder.front_end(source) if self._keeps_vectors else source)

    def _encode(self) -> Encoded | None:
        model, inputs = self._model, {}
        chosen = choose_frames(self._length, model.cfg.max_frames, None)
        if self._poses:
            skeleton, points = self._poses[0].skeleton, np.stack([frame.values for frame in self._poses])
            assert skeleton
            try:
                poses = face_camera(pose_features(Signer(skeleton, points)), skeleton)
            except NoSignerError:
                return None
            inputs["poses"] = torch.from_numpy(poses[chosen]).flatten(1).to(self._device)[None]
        self._parts = [torch.cat(self._parts)] if self._parts else []
        source = self._parts[0][chosen] if self._parts else inputs.pop("poses")[0]
        self._times = [self._all_times[number] for number in chosen]
        if model.spec.glosses and self.ended:
            source = torch.cat([source, source.new_tensor([EOS])])
        if model.encoder.streaming:
            inputs["ended"] = torch.tensor([self.ended], device=self._device)
        lengths = torch.tensor([len(source)], device=self._device)
        if self._keeps_vectors:
            return model.encoder.encode_vectors(source, lengths, PLAIN_NORM, **inputs)
        return model.encoder(source[None], lengths, **inputs)


class EncoderCache:
    """Runs a causal `encoder`, in evaluation mode, on one sentence's pieces, at a constant cost for each step."""

    def __init__(self, encoder: DivsltEncoder) -> None:
        assert encoder.streaming is not None and encoder.streaming.causal
        self._encoder, self._streaming = encoder, encoder.streaming
        self._temporal = None if encoder.temporal is None else TemporalCache(encoder.temporal)
        self._waiting = encoder.layer_norm.weight.new_zeros(0, len(encoder.layer_norm.weight))  # less than a block
        self._keys_and_values: list[Tensor | None] = [None] * len(encoder.layers)  # each (2, heads, steps, size)
        self._done = 0

    def extend(self, vectors: Tensor | None, ends: bool) -> Tensor:
        """Take the front end's `vectors` of any new frames, and return the states (steps, width) that they complete."""
        steps = self._temporal.extend(vectors, ends) if self._temporal else vectors
        end = self._streaming.end[None] if ends and self._streaming.end is not None else None
        x = torch.cat([part for part in (self._waiting, steps, end) if part is not None])
        ready = len(x) if ends else len(x) - len(x) % self._streaming.block
        x, self._waiting = x[:ready], x[ready:]
        return self._encode(x) if ready else x

    def _encode(self, x: Tensor) -> Tensor:
        encoder, context, first = self._encoder, self._streaming.context, self._done
        self._done += len(x)
        keys = torch.arange(max(first - context, 0), self._done, device=x.device)
        links = self._streaming.links(keys[-len(x) :], keys)
        x = encoder.layernorm_embedding(x + encoder.positions_at(keys[-len(x) :]))
        layer: Any
        for depth, layer in enumerate(encoder.layers):
            x = x + self._attend(depth, layer.self_attn, layer.self_attn_layer_norm(x), links)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return encoder.layer_norm(x)

    def _attend(self, depth: int, attention: Any, x: Tensor, links: Tensor) -> Tensor:
        """Do what fairseq's self-attention does, over the new steps `x` and those that the layer has kept."""
        projected = torch.stack([attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)])
        by_head = projected.unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
        kept = self._keys_and_values[depth]
        known = by_head[1:] if kept is None else torch.cat([kept, by_head[1:]], 2)
        self._keys_and_values[depth] = known[:, :, max(known.size(2) - self._streaming.context, 0) :]
        mixed = functional.scaled_dot_product_attention(by_head[0], known[0], known[1], links)
        return attention.out_proj(mixed.transpose(0, 1).flatten(1))
