"""Finds the device that a --device flag names."""

import torch

from fairseq_divslt.errors import UserError


def find_device(name: str) -> torch.device:
    """Return the torch device called `name`, or raise UserError if no tensor can be put on it."""
    try:
        device = torch.device(name)
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"the device {name} cannot be used ({str(error).splitlines()[0]}).") from None
    return device
