"""Turns training checkpoints into one model file to publish, with a model card."""
