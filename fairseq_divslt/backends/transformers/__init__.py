"""Hugging Face encoder-decoders and chat models."""
