"""Splits words into the tokens that constituent labels are predicted for.

A word is split on its own, so no token depends on a word that has not been read. Raw text, Moses output and treebank
leaves all come out alike, so a label model meets at run time the spelling that it was trained on.
"""

import re
import unicodedata

from fairseq_divslt.text.normalise import unescape

_RESPELLINGS = {
    **{"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "\\/": "/", "\\*": "*"},
    **{"``": '"', "''": '"', "“": '"', "”": '"', "`": "'", "‘": "'", "’": "'", "…": "...", "@-@": "-"},
}
_RESPELLED = re.compile("|".join(map(re.escape, _RESPELLINGS)))
_TOKEN = re.compile(r"'(?:s|t|m|d|re|ve|ll)\b|\w+(?:[.,:]\w+)*|\.{2,}|-{2,}|\S", re.IGNORECASE)


def respell(word: str) -> str:
    """Undo the escapes of treebanks and Moses, and straighten quotes."""
    word = unescape(unicodedata.normalize("NFC", word))
    return _RESPELLED.sub(lambda match: _RESPELLINGS[match[0]], word)


def label_tokens(word: str, lowercase: bool) -> list[str]:
    """Split `word` into one or more tokens: `Don’t,` gives `Don`, `'t` and `,`."""
    tokens = _TOKEN.findall(respell(word)) or [word]
    return [token.lower() for token in tokens] if lowercase else tokens
