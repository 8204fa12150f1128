"""Builds the prompts for the language model, and reads its answers. Every prompt asks for a numbered list."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from fairseq_divslt.errors import UserError

MAX_SENTENCE = 2000  # characters, in what is sent and in what is taken from a reply
TOO_LONG = f"more than {MAX_SENTENCE} characters. Give one sentence at a time."


@dataclass(frozen=True)
class Prompts:
    """Holds the phrases, all in one language, from which prompts are put together."""

    keywords: str
    paraphrase: str
    optional: str  # offers the keywords
    mandatory: str  # demands the keywords
    more: str  # introduces the paraphrases from earlier replies
    mend: str
    list_only: str
    sentence: str  # the label in front of the sentence

    def for_paraphrases(
        self, sentence: str, count: int, keywords: Sequence[str], mandatory: bool, had: Sequence[str]
    ) -> str:
        """Return the prompt that asks for `count` paraphrases of `sentence`.

        They may use the `keywords`, or must if `mandatory`. `had` lists earlier paraphrases, which are not to be
        repeated.
        """
        task = [self.paraphrase.format(count=count)]
        if keywords:
            task.append((self.mandatory if mandatory else self.optional).format(keywords=", ".join(keywords)))
        if had:
            task += [self.more, *(f"- {text}" for text in had)]
        return self.around("\n".join(task), sentence)

    def around(self, task: str, sentence: str) -> str:
        """Return the prompt that asks to do `task`, such as `keywords` or `mend`, to `sentence`."""
        return f"{task}\n{self.list_only}\n\n{self.sentence}{' '.join(sentence.split())}"


_ENGLISH = Prompts(
    keywords="List the keywords of the English sentence below: the words that carry its meaning, as they stand in it.",
    paraphrase="Write {count} paraphrases of the sentence below, in English. Each must mean the same, with every "
    "number, name, place and time kept and nothing added. Make them differ from the sentence and from one another "
    "in wording and structure.",
    optional="Its keywords, which you may use but need not: {keywords}",
    mandatory="Each paraphrase must contain all of these keywords: {keywords}",
    more="Do not repeat these:",
    mend="Decide whether the English sentence below is fluent. If so, repeat it. If not, make it fluent with as few "
    "changes as you can. Give that one sentence.",
    list_only='Answer only with a numbered list, one item to a line, starting with "1."',
    sentence="Sentence: ",
)
_GERMAN = Prompts(
    keywords="Nenne die Schlüsselwörter des Satzes unten: die Wörter, die seine Bedeutung tragen, so wie sie im Satz "
    "stehen.",
    paraphrase="Schreibe {count} Umformulierungen des Satzes unten, auf Deutsch. Jede muss dasselbe bedeuten: Behalte "
    "alle Zahlen, Namen, Orte und Zeitangaben bei und füge nichts hinzu. Sie sollen sich in Wortwahl und Satzbau "
    "vom Satz und voneinander unterscheiden.",
    optional="Seine Schlüsselwörter, die du verwenden kannst, aber nicht musst: {keywords}",
    mandatory="Jede Umformulierung muss alle diese Schlüsselwörter enthalten: {keywords}",
    more="Wiederhole diese Sätze nicht:",
    mend="Prüfe, ob der Satz unten flüssiges Deutsch ist. Wenn ja, wiederhole ihn. Wenn nein, verbessere ihn mit so "
    "wenigen Änderungen wie möglich. Gib nur diesen einen Satz an.",
    list_only="Antworte nur mit einer nummerierten Liste, ein Eintrag pro Zeile, beginnend mit „1.“",
    sentence="Satz: ",
)
_CHINESE = Prompts(
    keywords="列出下面句子的关键词，即承载句意的词语，保持它们在句中的写法。",
    paraphrase="用中文为下面的句子写出{count}个改写。每个改写的意思必须与原句相同：保留所有数字、名称、地点和时间，"
    "不添加任何内容。各改写在用词和句式上应与原句不同，彼此也应不同。",
    optional="原句的关键词如下，可以使用，也可以不用：{keywords}",
    mandatory="每个改写都必须包含以下全部关键词：{keywords}",
    more="不要重复以下句子：",
    mend="判断下面的句子是否通顺。如果通顺，请照抄；如果不通顺，请用尽量少的改动使它通顺。只给出这一个句子。",
    list_only="只用编号列表回答，每行一项，从“1.”开始。",
    sentence="句子：",
)
_BY_CODE = {"en": _ENGLISH, "de": _GERMAN, "zh": _CHINESE}


def prompts_for(lang: str, language_name: str | None = None) -> Prompts:
    """Return the prompts written in `lang` or, given a `language_name`, English prompts that ask for that language."""
    if language_name:
        name = re.sub(r"[{}]", "", language_name)
        return Prompts(*(text.replace("English", name) for text in astuple(_ENGLISH)))
    if lang not in _BY_CODE:
        raise UserError(
            f"there are prompts for {', '.join(_BY_CODE)}. For {lang}, add --language-name, such as French."
        )
    return _BY_CODE[lang]


_ITEM = re.compile(r"[\s*]*[(（]?(\d{1,3})[.)）．、](.*)")
_LABEL = re.compile(r"^(Sentence|Paraphrase|Satz|Umformulierung|句子|改写) ?\d*[:：] ?")  # small models echo the prompt
_INTRODUCTION = re.compile(r"\A\s*(.*[:：]\s*\n)?")
_QUOTED = re.compile(r'["“„«「]([^"“”„«»「」]*)["”“»」]')


def read_list(reply: str, cut_off: bool = False) -> list[str]:
    """Return the items of `reply` that are numbered 1, 2, 3 and so on, ignoring all other lines.

    If the reply was `cut_off` at the token limit, its last line is unfinished and is left out.
    """
    answer = reply.rpartition("</think>")[2].partition("<think>")[0]  # some servers leave a model's reasoning in
    lines = unicodedata.normalize("NFC", answer).split("\n")
    if cut_off and "</think>" not in reply and not _ITEM.match(_INTRODUCTION.sub("", answer)):
        return []  # it may be reasoning whose opening tag was in the server's prompt, and any list in it a draft
    items: list[str] = []
    for line in lines[:-1] if cut_off else lines:
        if (match := _ITEM.match(line)) and int(match[1]) == len(items) + 1:
            text = "".join(char for char in " ".join(match[2].split()) if unicodedata.category(char) != "Cc")
            text = _LABEL.sub("", text.replace("**", "").strip())
            items.append(quoted[1].strip() if (quoted := _QUOTED.fullmatch(text)) else text)
    return [item for item in items if any(map(str.isalnum, item)) and len(item) <= MAX_SENTENCE]
