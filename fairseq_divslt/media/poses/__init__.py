"""Poses, the positions of a signer's joints in each frame: their files, their estimation and their features."""
