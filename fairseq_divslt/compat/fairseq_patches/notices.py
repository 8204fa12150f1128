"""Hides the notices that fairseq draws from Hydra and torch. No user can act on them, and they drown our warnings."""

import re
import warnings

# The start of each notice's text. Any other warning is shown.
_NOTICES = (
    "hydra.experimental.initialize() is no longer experimental",
    "hydra.experimental.compose() is no longer experimental",
    "The version_base parameter is not specified",
    "In 'config': Usage of deprecated keyword in package header",
    "'config' is validated against ConfigStore schema with the same name",
    "The strict flag in the compose API is deprecated",
    "'pin_memory' argument is set as true but no accelerator is found",
    "Support for mismatched key_padding_mask and attn_mask is deprecated",
)
# Calls that a user's own code may make too. They are hidden only where fairseq makes them.
_DEPRECATED_CALLS = ("torch.cuda.amp.autocast", "torch.cuda.amp.GradScaler")

for _text in _NOTICES:
    warnings.filterwarnings("ignore", rf"\s*{re.escape(_text)}", UserWarning)
for _call in _DEPRECATED_CALLS:
    warnings.filterwarnings("ignore", f"`{re.escape(_call)}", FutureWarning, r"fairseq(_cli)?\.")
