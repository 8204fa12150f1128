"""Decoding of recordings: video, folders of frames and poses, and the arithmetic of their times."""
