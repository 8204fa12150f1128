"""Paraphrases sentences in the DivSLT paper's two steps: it asks for keywords, then for paraphrases that use them.

The paraphrases of a corpus's references are its *added references*. Their table has a row for each, in the form that
`divslt prepare --references` reads. Those of a system's outputs are the baseline of the paper's Appendix H, in which
a language model first makes each output fluent.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields
from functools import cache, partial
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip, read_author
from fairseq_divslt.corpora.text.generated import read_whole_run
from fairseq_divslt.errors import UserError, first_few, import_extra, logger, raise_problems
from fairseq_divslt.references.chat import Chat
from fairseq_divslt.references.prompts import MAX_SENTENCE, TOO_LONG, Prompts, read_list
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.manifests import write_manifest
from fairseq_divslt.storage.outputs import atomic_folder
from fairseq_divslt.storage.tables import read_table, write_table
from fairseq_divslt.text.normalise import normalise

# A hyphen is a minus sign unless it follows a word or a number, as in "3-5".
_NUMBER = re.compile(r"(minus |negative |负|(?<![0-9a-zäöüß°.])[-−–])?(\d+(?:[.,]\d+)*)")
_CHINESE_NUMBER = re.compile(r"[\d.]*[〇零一二两三四五六七八九十百千万亿]+")
_CHINESE_IDIOMS = re.compile(r"十分(?!钟|之)|十足|十字|万一|唯一|一一|百分之|再三|四处|乱七八糟|零(?=[食钱件售])")
# text2num would join "zwischen zwei und zwanzig" into 22, and "null sechs" into 06.
_NUMBER_ENDS = re.compile(r"(?<!hundred)(?<!thousand)(?= [au]nd )|(?<=null|zero)(?= )")
# Words that text2num misses, or wrongly takes for a number.
_RESPELLINGS = {
    r"(?<=[^\W\d])-(?=[^\W\d])": " ",
    r"\b(minus|plus) eine[mn]\b": r"\1 ein",
    r"\bsechszehn": "sechzehn",
    r"\bsiebente": "siebte",
    r"\bbeiden (?=tage)": "zwei ",
    r"\bachten(?= sie\b|\W*$|,)": "",
}
_DEGREES = re.compile(r"(\d+(?:[.,]\d+)?)(?: ?°c?| grad| degrees?) (unter 0|below 0|über 0|above 0|minus(?! \d))\b")

_ATTEMPTS = 3  # replies to one question
_MOST_KEYWORDS = 30
_TRIAL = 20  # sentences: if none of the first gets a paraphrase, the rest are not paid for
_CURES = {"cut off": "Raise --max-tokens."}
_FORMAT, _VERSION = "rewritten-output", 1


def wording(text: str) -> str:
    """Return `text` without case, punctuation or spaces, so that sentences which differ only in those compare equal."""
    return normalise(text).replace(" ", "")


def changed_numbers(original: str, paraphrase: str, lang: str) -> str:
    """Describe how the numbers in `paraphrase` differ from those in `original`, as in `adds 25; drops -3`.

    The text is empty if they agree. A number counts as the same in digits and in words.
    """
    before, after = _numbers(original, lang), _numbers(paraphrase, lang)
    changes = {"adds": after - before, "drops": before - after}
    # In words, one is mostly an article or part of an idiom ("ein Tief", "一起"), so it counts only as a digit.
    for kind, text in (("adds", paraphrase), ("drops", original)):
        if not re.search(r"(?<!\d)1(?!\d)", unicodedata.normalize("NFKC", text)):
            changes[kind].discard(1)
    listed = {kind: ", ".join(f"{number:.12g}" for number in sorted(numbers)) for kind, numbers in changes.items()}
    return "; ".join(f"{kind} {numbers}" for kind, numbers in listed.items() if numbers)


def _numbers(text: str, lang: str) -> set[float]:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    if lang == "zh":
        text = _CHINESE_IDIOMS.sub(" ", text.replace(" ", "").replace("零下", " -").replace("俩", "两个"))
        text = _CHINESE_NUMBER.sub(lambda match: _chinese_digits(match[0]), text)
    else:
        text = _digits(text, lang)
        text = _DEGREES.sub(lambda match: match[1] if match[2] in ("über 0", "above 0") else f" -{match[1]}", text)
    found = _NUMBER.findall(text)
    return {-value if sign else value for sign, digits in found for value in _values(digits, lang == "zh")}


def _digits(text: str, lang: str) -> str:
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    alpha2digit = import_extra("text_to_num", "paraphrase").alpha2digit
    try:
        return "".join(alpha2digit(part, lang, 0) for part in _NUMBER_ENDS.split(text))
    except ValueError:  # a language whose number words it does not know
        return text


def _chinese_digits(numeral: str) -> str:
    try:
        return f"{import_extra('cn2an', 'paraphrase').cn2an(numeral, 'smart')} "
    except (ValueError, KeyError):  # no number, as 千万 ("by all means")
        return numeral


def _values(digits: str, comma_separates: bool) -> list[float]:
    """Read the numbers in `digits`: `1,000` and `1.000` are a thousand, `2,5` is 2.5, and `3.5.2020` is three."""
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", digits):
        return [float(re.sub(r"[.,]", "", digits))]
    parts = re.split(r"[.,]", digits)
    if len(parts) == 2 and not (comma_separates and "," in digits):
        return [float(".".join(parts))]
    return [float(part) for part in parts]


@dataclass
class Paraphrases:
    """Holds one sentence's paraphrases, with what went wrong in getting them."""

    texts: list[str] = field(default_factory=list)
    copies: int = 0  # items dropped for repeating the sentence, a reference or another paraphrase
    lacks_keywords: bool = False  # they were asked for, and no reply gave any
    trouble: str = ""  # why there are too few


@dataclass(frozen=True)
class Paraphraser:
    """Asks a language model for `count` paraphrases of each sentence."""

    chat: Chat
    prompts: Prompts
    count: int
    keywords: str  # none, optional or mandatory

    def paraphrase_all(self, sentences: Mapping[str, Collection[str]]) -> dict[str, Paraphrases]:
        """Paraphrase each key of `sentences`, whose value lists the existing references that must not be repeated.

        The first few sentences are a trial: if none gets a paraphrase, a UserError is raised before more is paid for.
        """

        def batch(texts: Sequence[str]) -> dict[str, Paraphrases]:
            return self.chat.map(lambda text: self.paraphrase(text, sentences[text]), texts, "paraphrasing")

        results = batch(list(sentences)[:_TRIAL])
        if results and not any(result.texts for result in results.values()):
            trouble = Counter(result.trouble for result in results.values()).most_common(1)[0][0]
            cure = _CURES.get(trouble, "Try another --model or --temperature.")
            raise UserError(f"none of the first {len(results)} sentences got a paraphrase ({trouble}). {cure}")
        results |= batch(list(sentences)[_TRIAL:])
        self._report(results)
        return results

    def paraphrase(self, sentence: str, known: Collection[str] = ()) -> Paraphrases:
        """Return up to `count` paraphrases of `sentence`, asking again for as many as are missing.

        Copies of `sentence`, of the `known` references and of one another are dropped.
        """
        keywords = [] if self.keywords == "none" else self._list(self.prompts.keywords, sentence)[:_MOST_KEYWORDS]
        result = Paraphrases(lacks_keywords=self.keywords != "none" and not keywords)
        seen = {wording(text) for text in (sentence, *known)}
        for attempt in range(_ATTEMPTS):
            missing, mandatory = self.count - len(result.texts), self.keywords == "mandatory"
            prompt = self.prompts.for_paraphrases(sentence, missing, keywords, mandatory, result.texts)
            reply = self.chat.ask(prompt, attempt)
            items = read_list(reply.text, reply.ending == "cut off")
            for item in items:
                if wording(item) in seen:
                    result.copies += 1
                    continue
                seen.add(wording(item))
                result.texts.append(item)
                if len(result.texts) == self.count:
                    return result
        if reply.ending != "complete":
            result.trouble = reply.ending
        else:
            result.trouble = "too few, or copies" if items else "no numbered list in the reply"
        return result

    def mend(self, sentence: str) -> str | None:
        """Ask the model to make `sentence` fluent. Return None if no reply gives a sentence."""
        return next(iter(self._list(self.prompts.mend, sentence)), None)

    def _list(self, task: str, sentence: str) -> list[str]:
        for attempt in range(_ATTEMPTS):
            reply = self.chat.ask(self.prompts.around(task, sentence), attempt)
            if items := read_list(reply.text, reply.ending == "cut off"):
                return list(dict.fromkeys(items))
        return []

    def _report(self, results: Mapping[str, Paraphrases]) -> None:
        if copies := sum(result.copies for result in results.values()):
            logger.info("dropped %d copies", copies)
        if lacking := sum(result.lacks_keywords for result in results.values()):
            logger.warning("%d sentences got no keywords, and were paraphrased without", lacking)
        short: dict[str, list[str]] = {}
        for sentence, result in results.items():
            if result.trouble:
                short.setdefault(result.trouble, []).append(sentence)
        for trouble, sentences in short.items():
            message = f"{len(sentences)} sentences have fewer than {self.count} paraphrases ({trouble})"
            logger.warning("%s", f"{message}, such as {sentences[0]!r}. {_CURES.get(trouble, '')}".strip())


@dataclass(frozen=True)
class Reference:
    """One added reference, `text`, which the language model `model` wrote as a paraphrase of `original`."""

    id: str  # of its clip
    text: str
    author: str  # "model" until a person has judged it, then "reviewed"
    original: str
    flag: str  # what a reviewer should look at
    model: str


def write_references(path: Path, references: Iterable[Reference]) -> None:
    """Write `references` as a table, with a column for each field of `Reference`."""
    write_table(path, [column.name for column in fields(Reference)], map(astuple, references))


def read_references(path: Path) -> list[Reference]:
    """Read a table that `write_references` wrote, refusing rows with an empty id, text, author or original."""
    required, unset = ["id", "text", "author", "original"], {"flag": "", "model": ""}
    rows = list(read_table(path, required, list(unset)).rows())
    empty = ((where, name) for where, row in rows for name in required if not row[name])
    raise_problems(f"{where}: the {name} is empty. Fill it in, or remove the row." for where, name in empty)
    return [Reference(**unset | row | {"author": read_author(row, "model", where)}) for where, row in rows]


def table_clips(path: Path) -> list[Clip]:
    """Read clips from a table with the columns id and text. The first row of an id gives its original reference."""
    clips: dict[str, Clip] = {}
    for where, row in read_table(path, ["id", "text"]).rows():
        if not row["id"]:
            raise UserError(f"{where}: the id is empty. Fill it in, or remove the row.")
        clips.setdefault(row["id"], Clip(row["id"], [], origin=where)).add_reference(row["text"], "corpus")
    return list(clips.values())


def checked_clips(clips: Sequence[Clip]) -> list[Clip]:
    """Return one clip for each id, refusing an empty or overlong sentence, and an id that has two sentences.

    Ids must be unambiguous because added references are joined to their clips by id alone.
    """
    firsts: dict[str, Clip] = {}
    problems = []
    for clip in clips:
        first, sentence = firsts.setdefault(clip.id, clip), clip.references[0]
        if not wording(sentence):
            problems.append(f"{clip.origin}: the text is empty, or only punctuation. Fill it in, or remove the row.")
        elif len(sentence) > MAX_SENTENCE:
            problems.append(f"{clip.origin}: {TOO_LONG}")
        elif sentence != first.references[0]:
            problems.append(f"{clip.origin}: {clip.id} has another sentence in {first.origin}. Give each its own id.")
    raise_problems(problems)
    return list(firsts.values())


def paraphrase_clips(clips: Sequence[Clip], paraphraser: Paraphraser, lang: str, model: str) -> list[Reference]:
    """Paraphrase each clip's original reference. Clips with the same sentence share its paraphrases."""
    originals = [" ".join(clip.references[0].split()) for clip in clips]
    known: dict[str, set[str]] = {}
    for clip, original in zip(clips, originals, strict=True):
        known.setdefault(original, set()).update(clip.references)
    results = paraphraser.paraphrase_all(known)
    flag = cache(partial(changed_numbers, lang=lang))
    if bare := [clip.id for clip, original in zip(clips, originals, strict=True) if not results[original].texts]:
        logger.warning("%d clips got no paraphrase: %s", len(bare), first_few(bare))
    return [
        Reference(clip.id, text, "model", original, flag(original, text), model)
        for clip, original in zip(clips, originals, strict=True)
        for text in results[original].texts
    ]


def read_outputs(path: Path, generated: bool) -> list[str]:
    """Read a system's output: a sentence a line or, if fairseq `generated` it, each clip's top hypothesis."""
    outputs = [sentence.hypotheses[0] for sentence in read_whole_run(path)] if generated else read_lines(path)
    if not generated and not any(map(wording, outputs)):
        raise UserError(f"{path} is empty.")
    too_long = [number for number, text in enumerate(outputs) if len(text) > MAX_SENTENCE]
    raise_problems([f"{path}, line {f'D-{n}' if generated else n + 1}: {TOO_LONG}" for n in too_long])
    return outputs


def rewrite(outputs: Sequence[str], paraphraser: Paraphraser, lang: str, out: Path) -> dict[str, int]:
    """Write the fluent (*mended*) form of `outputs` to `out/mended.txt`, and their k-th paraphrases to `rankK.txt`.

    Where a paraphrase is missing, the mended sentence stands in. Return the counts that `divslt paraphrase` prints.
    """
    answers = paraphraser.chat.map(paraphraser.mend, [text for text in outputs if wording(text)], "mending")
    if failed := [text for text, answer in answers.items() if answer is None]:
        logger.warning("%d outputs got no mended form, and stay as they are, such as %r", len(failed), failed[0])
    mended = [answers.get(text) or " ".join(text.split()) for text in outputs]
    results = paraphraser.paraphrase_all({text: () for text in mended if wording(text)})
    ranked = [results[text].texts if text in results else [] for text in mended]

    files = {"mended.txt": mended}
    for rank in range(paraphraser.count):  # padded, so that rank*.txt lists them in order
        name = f"rank{rank + 1:0{len(str(paraphraser.count))}}.txt"
        files[name] = [texts[rank] if rank < len(texts) else text for text, texts in zip(mended, ranked, strict=True)]
    with atomic_folder(out, _FORMAT) as folder:
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        write_manifest(folder, _FORMAT, _VERSION, {"lang": lang})
    pairs = [(output, text) for output, texts in zip(outputs, ranked, strict=True) for text in texts]
    return {
        "outputs": len(outputs),
        "mended": sum(wording(before) != wording(after) for before, after in zip(outputs, mended, strict=True)),
        "paraphrases": len(pairs),
        "flagged": sum(bool(changed_numbers(*pair, lang)) for pair in pairs),
        "short": sum(len(texts) < paraphraser.count for texts in ranked),
    }
