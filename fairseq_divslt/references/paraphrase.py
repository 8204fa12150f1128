"""Paraphrases a sentence in the DivSLT paper's two steps: it asks for keywords, then for paraphrases that use them."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fairseq_divslt.errors import UserError
from fairseq_divslt.references.chat import Chat
from fairseq_divslt.references.checks import wording
from fairseq_divslt.references.prompts import Prompts, read_list

logger = logging.getLogger(__name__)

_ATTEMPTS = 3  # replies to one question
_MOST_KEYWORDS = 30
_TRIAL = 20  # sentences: if none of the first gets a paraphrase, the rest are not paid for
_CURES = {"cut off": "Raise --max-tokens."}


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
            missing = self.count - len(result.texts)
            prompt = self.prompts.for_paraphrases(
                sentence, missing, keywords, self.keywords == "mandatory", result.texts
            )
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
