"""Made-up sentences in the files and layouts of WMT, IWSLT and the Penn Treebank."""

import gzip
from xml.sax.saxutils import escape

ENGLISH = ["The dog sees a cat.", "A king wants to see the dog.", "The cat sees that a king sees the dog."]
TRANSLATED = {
    "de": ["Der Hund sieht eine Katze.", "Ein König will den Hund sehen.", "Die Katze sieht einen König."],
    # TED's subtitles have spaces in place of commas.
    "ja": ["犬が 猫を見る。", "王は 犬を見たい。", "猫は王が犬を見るのを見る。"],
}
TREE = """
( (S
    (NP-SBJ-1 (DT A) (NN king) )
    (VP (VBZ wants) (S (NP-SBJ (-NONE- *-1) ) (VP (TO to) (VP (VB see) (NP (DT the) (NN dog) )))))
    (. .) ))
"""


def xml(lines):
    segments = "".join(f'<seg id="{number}"> {escape(line)} </seg>\n' for number, line in enumerate(lines, 1))
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<mteval>\n<srcset setid="iwslt2017" srclang="english">\n'
        '<doc docid="1" genre="lectures">\n<url>talks/1</url>\n<description>No segment</description>\n'
        f"<talkid>1</talkid>\n{segments}</doc>\n</srcset>\n</mteval>\n"
    )


def tagged(lines):
    head = (
        '<doc docid="1" genre="lectures">\n<url>talks/1</url>\n<keywords>talks, pets</keywords>\n'
        "<speaker>A speaker</speaker>\n<talkid>1</talkid>\n<title>A title</title>\n"
        " <description>A description</description>\n"
    )
    tail = '<reviewer href="">A reviewer</reviewer>\n<translator href="">A translator</translator>\n</doc>\n'
    return head + "".join(f" {escape(line)}\n" for line in lines) + tail


def write_releases(folder, lang):
    """Gives the recipe's arguments, short of its output folder and of the Japanese test set."""
    sides = {"en": ENGLISH, lang: TRANSLATED[lang]}
    files = {f"ptb/parsed/mrg/{part}/00/a.mrg": "*x* A banner *x*\n" + TREE * 2 for part in ("wsj", "brown", "swbd")}
    files["ted/en-mrg/talk.mrg"] = TREE
    plain = ["training/europarl-v7.de-en", "commoncrawl.de-en", "training/news-commentary-v9.de-en"]
    for code, lines in sides.items():
        files[f"iwslt/train.tags.en-{lang}.{code}"] = tagged(lines)
        for name in ("dev2010", "tst2011", "tst2012", "tst2013", "tst2015"):
            files[f"iwslt/IWSLT17.TED.{name}.en-{lang}.{code}.xml"] = xml(lines if name == "tst2015" else lines[:1])
        for name in plain if lang == "de" else ["kftt-data-1.0/data/orig/kyoto-train"]:
            files[f"wmt/{name}.{code}"] = "\n".join(lines) + "\n"
    for name, row in {
        "en-ja/en-ja.bicleaner05.txt": "a-site\t0.7\t{0}\t{1}",
        "news-commentary-v15.en-ja.tsv.gz": "{0}\t{1}",
        "wikititles-v2.ja-en.tsv.gz": "{1}\t{0}",
        "WikiMatrix.v1.en-ja.langid.tsv.gz": "1.2\t{0}\t{1}\ten\tja",
        "split/train": "{0}\t{1}",
    }.items():
        files[f"wmt/{name}"] = "".join(row.format(*pair) + "\n" for pair in zip(*sides.values(), strict=True))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return [lang, *(folder / name for name in ("wmt", "iwslt", "ptb", "ted"))]
