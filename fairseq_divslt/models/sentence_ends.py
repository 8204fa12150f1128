"""The models that find where sentences end, in bare words or in poses, and the English one that the package has."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, dropout1d, one_hot

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.models.text.classifiers import Classifier, load_bert
from fairseq_divslt.text.label_tokens import BertInputs
from fairseq_divslt.text.punctuation import CASES, ENGLISH, NO_MARK, STOP, TAGS, tag_of
from fairseq_divslt.text.vocabulary import PAD, SPECIALS

OUTPUTS = len(SPECIALS) + len(TAGS)

# Our name for each part of a layer, and BERT's.
_BERT_PARTS = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}


@dataclass
class TextEndsConfig(FairseqDataclass):
    """The flags of `sentence_ends_text`."""

    pretrained_bert: str = flag(
        "sentence-transformers/all-MiniLM-L6-v2",
        "a Hugging Face BERT that knows the text's language, such as google-bert/bert-base-multilingual-cased",
    )
    layers: int = flag(4, "how many of its lowest layers are kept")


@register_model("sentence_ends_text", dataclass=TextEndsConfig)
class TextEnds(Classifier):
    """Tags bare words with their marks and capitals. It is the lower layers of a BERT, which `stored` describes.

    They are built from torch's own layers, so that a trained model runs without transformers.
    """

    def __init__(self, stored: dict[str, Any], outputs: int = OUTPUTS) -> None:
        super().__init__()
        config, self.inputs = stored["config"], BertInputs(stored)
        width, epsilon = config["hidden_size"], config["layer_norm_eps"]
        self.pieces = nn.Embedding(config["vocab_size"], width).requires_grad_(False)  # most never occur in training
        self.places = nn.Embedding(config["max_position_embeddings"], width)
        self.norm = nn.LayerNorm(width, epsilon)
        shape = width, config["num_attention_heads"], config["intermediate_size"], 0.0, "gelu", epsilon, True
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(*shape) for _ in range(config["num_hidden_layers"]))
        self.classifier = nn.Linear(width, outputs)

    @classmethod
    def build_model(cls, cfg: TextEndsConfig, task: Any) -> "TextEnds":
        """Build the model from a checkpoint's description of BERT or, in training, from --pretrained-bert."""
        if stored := task.state.state_dict.get("bert"):
            return cls(stored)
        bert, stored = load_bert(cfg.pretrained_bert, {"num_hidden_layers": cfg.layers})
        task.state.merge_state_dict({"bert": stored})
        return cls(stored).start_from(bert)

    @torch.no_grad()
    def start_from(self, bert: Any) -> "TextEnds":
        """Take over the weights of transformers' `bert`, and return this model."""
        embeddings = bert.embeddings
        places = embeddings.position_embeddings.weight[: len(self.places.weight)]
        self.places.weight.copy_(places + embeddings.token_type_embeddings.weight[0])
        self.pieces.load_state_dict(embeddings.word_embeddings.state_dict())
        self.norm.load_state_dict(embeddings.LayerNorm.state_dict())
        for ours, theirs in zip(self.layers, bert.encoder.layer, strict=True):
            for name, their_name in _BERT_PARTS.items():
                ours.get_submodule(name).load_state_dict(theirs.get_submodule(their_name).state_dict())
            for kind in ("weight", "bias"):
                parts = [theirs.get_parameter(f"attention.self.{part}.{kind}") for part in ("query", "key", "value")]
                ours.get_parameter(f"self_attn.in_proj_{kind}").copy_(torch.cat(parts))
        return self

    def forward(self, src_tokens: Tensor, causal: bool = False) -> tuple[Tensor, None]:
        """Return the logits (texts, pieces, outputs) for `src_tokens`. If `causal`, no piece sees a later one."""
        length = src_tokens.size(1)
        later = src_tokens.new_ones(length, length, dtype=torch.bool).triu(1) if causal else None
        states = self.norm(self.pieces(src_tokens) + self.places.weight[:length])
        for layer in self.layers:
            states = layer(states, later, None if causal else src_tokens == PAD)
        return self.classifier(states), None

    @torch.inference_mode()
    def chances(self, words: Sequence[str]) -> np.ndarray:
        """Return the probabilities (words, marks, cases) of the tags of a few dozen bare `words`."""
        pieces, ends = self.inputs.of_words(words)
        logits = self(torch.tensor([pieces]))[0][0, ends, len(SPECIALS) : OUTPUTS]
        return np.reshape(logits.softmax(-1).numpy(), (len(words), -1, len(CASES)))


@cache
def english_model() -> tuple[TextEnds, list[str]]:
    """Load the English model, and the constituent labels whose logits it gives after those of the tags.

    Its file holds arrays alone. A matrix is stored as small integers, with a step for each row.
    """
    with np.load(ENGLISH) as file, torch.random.fork_rng(devices=[]):
        stored = json.loads(file["description"].tobytes())
        model = TextEnds(stored, OUTPUTS + len(stored["labels"]))
        weights = {name: file[name] * file.get(f"{name}.steps", np.float32(1)) for name in model.state_dict()}
    model.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    return model.eval(), stored["labels"]


@register_model("sentence_ends_pose", dataclass=FairseqDataclass)
class PoseEnds(Classifier):
    """Finds the ends of signed sentences from how the arms and the head move.

    It learns from minutes, so it has one hidden layer, which both sides share: left-handed signing looks the same.
    """

    def __init__(self, width: int = 96) -> None:
        super().__init__()
        self.side, self.ends = nn.Conv1d(20, width, 5), nn.Conv1d(2 * width, 1, 10, dilation=2)
        self.usual_length = nn.Buffer(torch.ones(()))  # the median sentence in training, in seconds
        self.form = nn.Buffer(torch.zeros(2, dtype=torch.bool))  # that of its skeleton: see `Arms`

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "PoseEnds":
        """Build the model, which has no flags."""
        return cls()

    def forward(self, src_tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Map points (windows, steps, sides, points, 2) to the tags' logits, and those of an end, for each step.

        The steps at a window's edges, whose surroundings it lacks, get none. Training shears, shifts and blurs.
        """
        noise = float(self.training)
        shear = torch.eye(2).to(src_tokens) + 0.12 * noise * torch.randn_like(src_tokens[:, :1, :1, :2])
        states = _arm_features(src_tokens @ shear).permute(0, 2, 3, 1).flatten(0, 1)
        states = states + noise * (0.2 * torch.randn_like(states[..., :1]) + 0.4 * torch.randn_like(states))
        states = self.side(dropout1d(states, 0.1, self.training)).relu().unflatten(0, (-1, 2))
        states = dropout1d(torch.cat([states.amax(1), states.mean(1)], 1), 0.5, self.training)
        ends = self.ends(avg_pool1d(states, 3, 1))[:, 0] - 1.5  # ends are rare
        goes_on, stops = one_hot(len(SPECIALS) + torch.tensor([tag_of("a", NO_MARK), tag_of("a", STOP)]), OUTPUTS)
        return ends[..., None] * stops.to(ends) + 30 * (goes_on + stops - 1).to(ends), ends

    @torch.inference_mode()
    def chance(self, steps: Sequence[np.ndarray]) -> float:
        """Return the probability of an end at the one step whose surroundings are `steps`."""
        return float(self(torch.from_numpy(np.array([steps])))[1].sigmoid())


def _arm_features(points: Tensor) -> Tensor:
    """Describe each side of each step by its place, its motion and its hand's shape, in numbers of about 1."""

    def change(values: Tensor) -> Tensor:
        return values.diff(dim=1, prepend=values[:, :1])

    def length(vectors: Tensor) -> Tensor:
        return vectors.norm(dim=-1, keepdim=True)

    def speed(values: Tensor) -> Tensor:
        return 0.7 * (length(change(values)) + 0.02).log() + 1.8

    points = points * points.new_tensor([[-1, 1], [1, 1]])[:, None]  # the right side is mirrored
    (head, shoulder, other_wrist, wrist), hand = points[..., :4, :].unbind(-2), points[..., 4:, :]
    centre, fingers = hand.mean(-2), hand - hand.mean(-2, keepdim=True)
    places = [2 * wrist[..., 1:] - 1.5, 2 * length(wrist - other_wrist) - 1.5, 3 * length(centre - head) - 3]
    speeds = [speed(wrist), speed(centre), speed(fingers).mean(-2), speed(4 * head)]
    directions = [change(8 * centre).tanh(), change(30 * head).tanh(), change(40 * shoulder).tanh()]
    reach = (hand[..., [4, 8, 12, 20], :] - hand[..., :1, :]).norm(dim=-1)  # of the fingertips
    shape = [20 * length(fingers).mean(-2) - 2.5, 8 * reach - 2, 10 * (hand[..., 5, :] - hand[..., 17, :])]
    return torch.cat(places + speeds + directions + shape, -1)
