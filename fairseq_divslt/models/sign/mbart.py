"""Starts our modules from the weights of a Hugging Face mBART, cut to the corpus's vocabulary."""

import re
import unicodedata
from typing import Any

import torch
from torch import nn

from fairseq_divslt.compat.flags import flag_name
from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.models.weights import load_whole
from fairseq_divslt.text.pretrained_pieces import DEFAULT_MBART
from fairseq_divslt.text.vocabulary import BOS, EOS

_FIRST_POSITION = 2  # its row of the position embeddings, in fairseq as in transformers


class Mbart:
    """Loads the mBART that a sign model's options `cfg` name, and copies its weights into that model's modules.

    Under --mbart-init decoder, a module gets as many of mBART's lowest layers as it has.
    """

    def __init__(self, cfg: Any, spec: CorpusSpec) -> None:
        if spec.vocabulary.stored["kind"] != "mbart":
            raise UserError("--mbart-init needs mBART's pieces. Prepare the data with --vocab mbart.")
        self._name, self._spec, self._with_layers = cfg.pretrained_mbart, spec, cfg.mbart_init == "decoder"
        with loading_pretrained("mBART", self._name, DEFAULT_MBART) as transformers:
            config = transformers.AutoConfig.from_pretrained(self._name, trust_remote_code=False)
            if config.model_type != "mbart":
                raise ValueError(f"it is a model of type {config.model_type}")
            self._check_options(cfg, config)
            self._tokenizer = load_tokenizer(transformers, self._name)
            self._model = load_whole(transformers.MBartForConditionalGeneration, self._name)
        self._ids = self._tokenizer.get_vocab()
        self._embeddings = self._model.get_input_embeddings().weight.detach()

    def _check_options(self, cfg: Any, config: Any) -> None:
        needed = {"embed_dim": config.d_model}
        if self._with_layers:
            needed |= {"ffn_embed_dim": config.decoder_ffn_dim, "activation_fn": config.activation_function}
            needed["positions"] = "learned"
        if flags := [f"{flag_name(key)} {value}" for key, value in needed.items() if cfg[key] != value]:
            raise UserError(f"to take the {cfg.mbart_init} of {self._name}, give {' '.join(flags)}.")
        if self._with_layers and cfg.attention_heads != config.decoder_attention_heads:
            message = "%s was trained with --attention-heads %d: with %d, its weights compute something else"
            logger.warning(message, self._name, config.decoder_attention_heads, cfg.attention_heads)

    @torch.no_grad()
    def start_decoder(self, decoder: Any) -> None:
        """Copy mBART's embeddings into `decoder` and, under --mbart-init decoder, its layers too."""
        self._copy_embeddings(decoder.embed_tokens)
        if self._with_layers:
            model = self._model
            tied = torch.equal(model.get_output_embeddings().weight, self._embeddings)
            if not (tied and model.config.scale_embedding) or model.final_logits_bias.any():
                raise UserError(
                    f"unlike the released mBARTs, {self._name} has unscaled or untied embeddings, or an output bias. "
                    "Give --mbart-init embeddings."
                )
            self._copy_layers(model.get_decoder(), decoder, "--decoder-layers")
            self._start_with_language(decoder)
        logger.info("loaded the %s from %s", "decoder" if self._with_layers else "embeddings", self._name)

    @torch.no_grad()
    def start_text_encoder(self, encoder: Any, embedding: Any) -> None:
        """Do the same for pre-training's sentence encoder. Our `<s>`, which no text holds, becomes mBART's mask."""
        self._copy_embeddings(embedding)
        embedding.weight[BOS] = self._embeddings[self._tokenizer.mask_token_id]
        if self._with_layers:
            self._copy_layers(self._model.get_encoder(), encoder, "--text-encoder-layers")

    def _copy_embeddings(self, embedding: nn.Embedding) -> None:
        """Copy each piece's row. A piece such as a full-width comma takes that of mBART's plain form of it."""
        pieces = self._spec.vocabulary.symbols
        symbols = [piece if piece in self._ids else unicodedata.normalize("NFKC", piece) for piece in pieces]
        known = {row: self._ids[symbol] for row, symbol in enumerate(symbols) if symbol in self._ids}
        embedding.weight[list(known)] = self._embeddings[list(known.values())].to(embedding.weight)
        if new := [symbol for symbol in symbols if symbol not in self._ids]:
            logger.warning("%s lacks %d pieces, such as %r: they start at random", self._name, len(new), new[0])

    def _copy_layers(self, source: Any, module: Any, flag: str) -> None:
        """Copy the weights by name: transformers kept the names that fairseq gives them."""
        if len(module.layers) > len(source.layers):
            raise UserError(f"{self._name} has only {len(source.layers)} such layers. Lower {flag}.")
        weights = source.state_dict()
        for name, parameter in module.named_parameters():
            if name == "embed_positions.weight":
                parameter[: len(weights[name])] = weights[name][: len(parameter)]
            elif name != "embed_tokens.weight":
                parameter.copy_(weights[name])

    def _start_with_language(self, decoder: Any) -> None:
        """mBART's first input is a language code, and ours is always `</s>`: the first position makes up the gap."""
        lang, added = self._spec.lang, self._tokenizer.get_added_vocab()
        codes = [row for code, row in added.items() if re.fullmatch(rf"{lang}_[A-Z]+", code)]
        if not codes:
            logger.warning("%s has no code for the language %s, so its decoder starts without one", self._name, lang)
            return
        gap = self._embeddings[codes[0]] - decoder.embed_tokens.weight[EOS]
        decoder.embed_positions.weight[_FIRST_POSITION] += decoder.embed_scale * gap
