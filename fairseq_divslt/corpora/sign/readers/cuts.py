"""Reads a user's *cuts*: the start and the end of each sentence of a recording, from subtitles, ELAN or a table."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from fairseq_divslt.corpora.sign.readers.split_files import TOLERATED_OVERLAP, read_seconds
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.elan import list_tiers, read_elan
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES, Cue, is_subtitles, read_subtitles
from fairseq_divslt.storage.tables import read_table


def read_cuts(path: Path, tier: str | None = None) -> list[Cue]:
    """Return the cuts in order of time, with or without text. `tier` chooses among an ELAN file's."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if tier is not None and suffix != ".eaf":
        raise UserError(f"--cuts-tier is for an ELAN file, and {path} is none.")
    if suffix in SUBTITLE_SUFFIXES or (suffix in ("", ".txt", ".gz") and is_subtitles(path)):
        cuts = read_subtitles(path)
    else:
        cuts = _from_elan(path, tier) if suffix == ".eaf" else _from_table(path)
    if not cuts:
        raise UserError(f"{path} holds no cuts. Add them, or leave --cuts out to have sentences found from pauses.")
    cuts = sorted(cuts, key=lambda cut: cut.start)
    problems = [f"{cut.origin}: it must end after it starts. Correct it." for cut in cuts if cut.end <= cut.start]
    for before, cut in pairwise(cuts):
        if before.end > cut.start + TOLERATED_OVERLAP or before.end >= cut.end > cut.start:
            problems.append(f"{cut.origin} overlaps {before.origin.rpartition(', ')[2]}. Correct the times.")
    raise_problems(problems)
    return [cuts[0], *(replace(cut, start=max(cut.start, before.end)) for before, cut in pairwise(cuts))]


def _from_table(path: Path) -> list[Cue]:
    cuts, problems = [], []
    for where, row in read_table(path, ["start", "end"]).rows():
        start, end = (read_seconds(row[name], where) for name in ("start", "end"))
        if start is None or end is None:
            problems.append(f"{where}: give both a start and an end, or remove the row.")
        else:
            cuts.append(Cue(start, end, "", where))
    raise_problems(problems)
    return cuts


def _from_elan(path: Path, name: str | None) -> list[Cue]:
    """Take the tier of that `name` or, without one, the times that all tiers with annotations agree on."""
    tiers, media = read_elan(path)
    chosen = [tier for tier in tiers if tier.cues or tier.untimed]
    if name is not None:
        chosen = [t for t in tiers if t.name == name] or [t for t in tiers if t.name.casefold() == name.casefold()]
    times = {tuple((cue.start, cue.end) for cue in tier.cues) for tier in chosen}
    if len(times) > 1 or (name is not None and not chosen):
        raise UserError(f"{path}: say which tier holds the sentences. Choose --cuts-tier from: {list_tiers(tiers)}.")
    for tier in chosen:
        tier.check_timed(path)
    if len(offsets := {linked.offset for linked in media} or {0.0}) > 1:
        raise UserError(f"{path} links recordings with different offsets. Keep one, or export the tier as subtitles.")
    (offset,) = offsets
    return [replace(cue, start=cue.start + offset, end=cue.end + offset) for tier in chosen[:1] for cue in tier.cues]
