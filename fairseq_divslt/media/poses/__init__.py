"""Poses: the positions of a signer's joints in each frame. Their files, their estimation, and the features made of them."""
