"""Entry point for tools that do not read pyproject.toml, which holds all the metadata."""

from setuptools import setup

setup()
