"""The words of the rating page, and their translation into the raters' language.

Each text has a key. The page's own texts are in `page/words.json`, and the rest come from the protocol.
"""

import json
import re
from importlib.resources import files
from pathlib import Path
from sqlite3 import Connection

from fairseq_divslt.errors import UserError, first_few, logger, raise_problems
from fairseq_divslt.human_eval.languages import language_tag
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.storage.tables import read_table

COLUMNS = ["key", "english", "text"]

_PLACEHOLDER = re.compile(r"\{[^{}]*\}")


def english_words(protocol: Protocol) -> dict[str, str]:
    """Give every text that the page can show under `protocol`, by its key."""
    page = json.loads(files(__package__).joinpath("page/words.json").read_text(encoding="utf-8"))
    words = {"language": page["language"], "title": protocol.title}
    words |= {f"instruction_{number}": text for number, text in enumerate(protocol.instructions, 1)}
    for question in protocol.questions:
        words[f"{question.name}_prompt"] = question.prompt
        labels = zip(protocol.scale, question.labels, strict=True)
        words |= {f"{question.name}_{score}": label for score, label in labels}
    return words | page


def page_words(db: Connection, protocol: Protocol, direction: str) -> dict[str, str]:
    """Give the texts that the raters of `direction` see. Those that are not translated are in English."""
    return english_words(protocol) | _translation(db, direction)


def word_rows(db: Connection, protocol: Protocol, direction: str) -> list[list[str]]:
    """Give the rows of `COLUMNS` for a translator to fill in, with the translation that is stored so far."""
    _check_direction(db, direction)
    translation = _translation(db, direction)
    return [[key, text, translation.get(key, "")] for key, text in english_words(protocol).items()]


def store_words(db: Connection, direction: str, translation: dict[str, str]) -> None:
    """Replace the translation for `direction`. That for the direction "" serves every one that has none."""
    _check_direction(db, direction)
    db.execute("UPDATE campaign SET words = ?", [json.dumps(_stored(db) | {direction: translation})])


def read_words(path: Path, protocol: Protocol) -> dict[str, str]:
    """Read and check a translator's table, which has the columns `key` and `text`."""
    english, problems = english_words(protocol), []
    translation: dict[str, str] = {}
    for origin, cells in read_table(path, ["key", "text"], ["english"]).rows():
        key, text = cells["key"].lower(), cells["text"]
        if key not in english:
            problems.append(f"{origin}: the page for {protocol.name} has no text {key!r}. Correct the key.")
        elif key in translation:
            problems.append(f"{origin}: {key} is given twice. Delete one row.")
        elif text and set(_PLACEHOLDER.findall(text)) != set(wanted := _PLACEHOLDER.findall(english[key])):
            problems.append(f"{origin}: in braces, the text must have {' and '.join(wanted) or 'nothing'}. Correct it.")
        elif text:
            translation[key] = text
    raise_problems(problems)
    if not (language := language_tag(translation.get("language", ""))):
        raise UserError(f"{path}: in the row with the key `language`, give as `text` a code such as de, ar or zh-Hant.")
    if missing := [key for key in english if key not in translation]:
        logger.warning("%s: these texts are not translated, and stay in English: %s", path, first_few(missing))
    return translation | {"language": language}


def _stored(db: Connection) -> dict[str, dict[str, str]]:
    return json.loads(db.execute("SELECT words FROM campaign").fetchone()[0])


def _translation(db: Connection, direction: str) -> dict[str, str]:
    stored = _stored(db)
    return stored.get(direction, stored.get("", {}))


def _check_direction(db: Connection, direction: str) -> None:
    known = [row[0] for row in db.execute("SELECT DISTINCT direction FROM raters ORDER BY 1")]
    if direction and direction not in known:
        raise UserError(f"--direction {direction}: no such direction. The campaign has: {', '.join(known) or 'none'}.")
