"""Describes a pretrained text model as plain data, from which it can be built again without a download."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.text.pretrained_pieces import PretrainedPieces, spell_gloss
from fairseq_divslt.text.vocabulary import BOS, EOS, Vocabulary, by_frequency

EXAMPLE = "google-t5/t5-small"
_T5_SIZES = (
    *("d_model", "d_kv", "d_ff", "num_layers", "num_decoder_layers", "num_heads", "feed_forward_proj"),
    *("relative_attention_num_buckets", "relative_attention_max_distance", "layer_norm_epsilon"),
)
_BART_SIZES = (
    *("d_model", "encoder_layers", "decoder_layers", "encoder_attention_heads", "decoder_attention_heads"),
    *("encoder_ffn_dim", "decoder_ffn_dim", "activation_function", "max_position_embeddings", "scale_embedding"),
    *("attention_dropout", "activation_dropout"),
)
# By model type, the only options that are stored or read back. Others of transformers' can name code to run.
SIZES = {"t5": _T5_SIZES, "mt5": _T5_SIZES, "bart": _BART_SIZES, "mbart": _BART_SIZES}
_MOST_UNKNOWN_SHARE = 0.5  # of the text's pieces, that the model may lack


@dataclass(frozen=True)
class TextModelSpec:
    """Holds all that defines a text model but its weights and its pieces.

    Our `<s>`, which no text holds, stands for the model's one further special token: T5's start of decoding, BART's
    `<s>`, or mBART's language code.
    """

    name: str  # on Hugging Face, or a folder
    model_type: str
    sizes: dict[str, Any]
    output_scale: float  # the decoder's states are multiplied by it before the output layer
    specials: list[str]  # the model's names for our SPECIALS
    before_source: list[int]  # our ids of the tokens that stand around the encoder's input
    after_source: list[int]
    start: list[int]  # our ids of the decoder's first input

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "TextModelSpec | None":
        """Return the spec of the model that `vocabulary` was cut from, or None if there is none."""
        if vocabulary.stored["kind"] != "pretrained":
            return None
        spec = cls(**vocabulary.stored["text_model"])
        if spec.sizes.keys() != set(SIZES.get(spec.model_type, [""])):
            raise UserError(f"the description of the text model {spec.name} is damaged. Prepare the data again.")
        return spec


def describe_sizes(config: Any) -> tuple[dict[str, Any], float]:
    """Return the sizes and the output scale of the model with this transformers `config`, or refuse its type."""
    if config.model_type not in SIZES:
        raise ValueError(f"it is a model of type {config.model_type}, and not a T5, mT5, ByT5, BART or mBART")
    scaled = config.model_type == "t5" and getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
    return {key: getattr(config, key) for key in SIZES[config.model_type]}, config.d_model**-0.5 if scaled else 1.0


def find_piece(piece: str, ids: Mapping[str, int]) -> int | None:
    """Return the model's id of `piece` or, as for a full-width comma, of its plain form. `ids` is its vocabulary."""
    return ids.get(piece, ids.get(unicodedata.normalize("NFKC", piece)))


class PretrainedText:
    """Fetches the tokenizer and the sizes, but not the weights, of the model `name`, which is to write `lang`."""

    def __init__(self, name: str, lang: str) -> None:
        with loading_pretrained("a text model", name, EXAMPLE) as transformers:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            sizes, output_scale = describe_sizes(config)
            tokenizer = load_tokenizer(transformers, name)
            self._pieces, self._ids = PretrainedPieces.of(tokenizer), tokenizer.get_vocab()
            further, before, after, start = _special_tokens(name, config, tokenizer, lang)
        specials = [further, tokenizer.pad_token, tokenizer.eos_token, tokenizer.unk_token]
        source = str(Path(name).resolve()) if Path(name).exists() else name
        self._spec = TextModelSpec(source, config.model_type, sizes, output_scale, specials, before, after, start)

    def cut_vocabulary(self, lines: Sequence[str], glosses: Iterable[str] = (), size: int | None = None) -> Vocabulary:
        """Build a vocabulary of the pieces of `lines` and of the spellings of `glosses`, at most `size` of them.

        Their characters are always kept, to spell the words that need other pieces.
        """
        whole, name = self._pieces, self._spec.name
        counts = Counter(piece for line in lines for piece in whole.split(line))
        self._check_coverage(counts)
        counts.update(piece for gloss in set(glosses) for piece in spell_gloss(whole, gloss))
        letters = {part for piece in counts for part in whole.smallest_parts(piece)}
        if size and size < len(letters):
            raise UserError(f"--vocab-size must be at least {len(letters)}, for {name} to spell the text.")
        longer = [piece for piece in by_frequency(counts) if piece not in letters][: size and size - len(letters)]
        symbols = by_frequency(Counter({piece: counts[piece] for piece in [*letters, *longer]}))
        stored = {"symbols": symbols, "tokenizer": whole.cut(symbols).description, "text_model": asdict(self._spec)}
        return Vocabulary({"kind": "pretrained", **stored})

    def _check_coverage(self, counts: Counter[str]) -> None:
        new = [piece for piece in by_frequency(counts) if find_piece(self._pieces.original(piece), self._ids) is None]
        if not new:
            return
        share = sum(counts[piece] for piece in new) / counts.total()
        examples = f"such as {new[0]!r}, which are {share:.1%} of the text"
        problem = f"{self._spec.name} lacks {len(new)} characters, {examples}"
        if share > _MOST_UNKNOWN_SHARE:
            raise UserError(f"{problem}. Name a model that knows this script, such as google/mt5-small.")
        logger.warning("%s. They will start at random.", problem)


def _special_tokens(name: str, config: Any, tokenizer: Any, lang: str) -> tuple[str, list[int], list[int], list[int]]:
    """Return the name of the token that our `<s>` stands for, and the last three fields of `TextModelSpec`."""
    if config.model_type in ("t5", "mt5"):
        start = getattr(config, "decoder_start_token_id", None)
        return tokenizer.pad_token if start is None else tokenizer.convert_ids_to_tokens(start), [], [EOS], [BOS]
    if config.model_type == "mbart":
        if codes := [code for code in tokenizer.get_added_vocab() if re.fullmatch(rf"{lang}_[A-Z]+", code)]:
            tokenizer.src_lang = codes[0]
        else:
            logger.warning("%s has no code for the language %s, so it starts as if to write another", name, lang)
    around = tokenizer.convert_ids_to_tokens(tokenizer("")["input_ids"])
    if len(around) != 2 or around.count(tokenizer.eos_token) != 1:
        raise ValueError(f"its tokenizer puts {' '.join(around) or 'nothing'} around a sentence, unlike BART's")
    if around[0] == tokenizer.eos_token:  # mBART-25 has the language code last, and starts decoding with it
        return around[1], [], [EOS, BOS], [BOS]
    return around[0], [BOS], [EOS], [EOS, BOS]
