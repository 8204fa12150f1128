import json
import sys
from pathlib import Path

import pytest

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.references.paraphrase import read_references


def written():
    return [(reference.id, reference.text) for reference in read_references(Path("out.tsv"))]


def test_from_a_corpus_to_a_corpus_with_more_references(divslt, server):
    Path("train.csv").write_text("id,gloss,text\n007,A,It rains.\nNA,B,It snows.\nNA,,It snows too\n")
    Path("test.csv").write_text("id,gloss,text\nt,C,It rains.\n")
    prepare = "prepare table --train train.csv --test test.csv --lang en --input gloss --out data"
    divslt(prepare)
    counts = divslt(f"paraphrase --data data --count 2 --server {server.url} --model m --out added.xlsx --json")
    assert json.loads(counts) == {"clips": 3, "references": 6, "flagged": 0, "short": 0}
    assert len(server.requests) == 4  # two prompts for each different sentence
    assert {(request.path, request.body["model"]) for request in server.requests} == {("/v1/chat/completions", "m")}

    divslt(f"{prepare} --references added.xlsx")
    rain, snow = Corpus(Path("data")).clips("train")
    assert rain.references == ["It rains.", "It rains. too", "It rains. now"]
    assert rain.authors == ["corpus", "model", "model"]
    assert snow.references == ["It snows.", "It snows too", "It snows. now", "It snows. again"]


@pytest.mark.parametrize(
    ("flags", "requests", "expected"),
    [
        ("", 2, "you may use but need not: KEY, WORD"),
        ("--keywords mandatory", 2, "must contain all of these keywords: KEY, WORD"),
        ("--keywords none", 1, "Write 2 paraphrases"),
        ("--lang de", 2, "aber nicht musst: KEY, WORD"),
        ("--lang zh --keywords mandatory", 2, "必须包含以下全部关键词：KEY, WORD"),
        ("--lang fr --language-name French", 2, "in French."),
    ],
)
def test_keywords_and_languages(paraphrase, server, flags, requests, expected):
    paraphrase(["a {count} b"], flags)
    assert len(server.requests) == requests
    assert expected in server.requests[-1].prompt
    assert ("KEY" in server.requests[-1].prompt) == (requests == 2)
    assert written() == [("c0", "a {count} b too"), ("c0", "a {count} b now")]


def test_copies_are_replaced_and_changed_numbers_flagged(paraphrase, server):
    replies = ["1. UP TO TWENTY degrees!\n2. At most 20 degrees.\n3. at most 20 degrees", "1. Up to 25 degrees."]
    server.answer = lambda request: replies[request.number]
    assert paraphrase(["Up to twenty degrees."], "--keywords none")["flagged"] == 1
    assert [(reference.text, reference.flag) for reference in read_references(Path("out.tsv"))] == [
        ("At most 20 degrees.", ""),
        ("Up to 25 degrees.", "adds 25; drops 20"),
    ]
    assert "Write 1 " in server.requests[1].prompt
    assert "- At most 20 degrees." in server.requests[1].prompt


@pytest.mark.parametrize(
    ("refuse", "reason"),
    [
        (lambda server: server.completion(None, refusal="I cannot."), "refused"),
        (lambda server: server.completion("1. Some of it", "content_filter"), "refused"),
        (lambda server: server.error(400, code="content_filter"), "refused"),
        (lambda server: "I am sorry, but I cannot help with that.", "no numbered list in the reply"),
        (lambda server: server.completion(None), "no numbered list in the reply"),
    ],
)
def test_a_refusal_is_reported_and_never_a_reference(paraphrase, server, caplog, refuse, reason):
    server.answer = lambda request: refuse(server) if request.sentence == "bad" else None
    assert paraphrase(["bad", "good"]) == {"clips": 2, "references": 2, "flagged": 0, "short": 1}
    assert written() == [("c1", "good too"), ("c1", "good now")]
    assert f"({reason}), such as 'bad'" in caplog.text
    assert "1 clips got no paraphrase: c0" in caplog.text
    assert "1 sentences got no keywords" in caplog.text
    assert len(server.requests) == 2 + 6


def test_a_cut_off_line_is_dropped_and_only_cut_replies_are_asked_again(paraphrase, server, caplog):
    def answer(request):
        if request.sentence == "long" and request.body["max_tokens"] < 2000:
            return server.completion("1. Whole.\n2. Half a sen", "length")
        return None

    server.answer = answer
    assert paraphrase(["long", "short"], "--keywords none")["short"] == 1
    assert written()[:2] == [("c0", "Whole."), ("c1", "short too")]
    assert "(cut off), such as 'long'. Raise --max-tokens." in caplog.text
    server.requests.clear()
    assert paraphrase(["long", "short"], "--keywords none --max-tokens 2000")["short"] == 0
    assert [request.sentence for request in server.requests] == ["long"]


def test_a_model_that_gives_nothing_is_not_paid_for_long(paraphrase, server):
    server.answer = lambda request: "Hello!"
    assert "none of the first 20 sentences" in paraphrase([f"s{n}" for n in range(100)], "--keywords none", 1)
    assert len(server.requests) == 60
    assert not Path("out.tsv").exists()


def test_a_trial_is_not_paid_for_again(paraphrase, server):
    sentences = [f"s{n}" for n in range(25)]
    assert paraphrase(sentences, "--limit 3")["clips"] == 3
    paraphrase(sentences)
    assert len(server.requests) == 50
    assert written()[::2] == [(f"c{n}", f"s{n} too") for n in range(25)]
    paraphrase(sentences, "--limit 1 --model other")
    assert len(server.requests) == 52


@pytest.mark.parametrize(
    ("sentences", "flags", "message"),
    [
        (["a", "..."], "", "in.tsv, row 3: the text is empty"),
        (["a" * 2001], "", "in.tsv, row 2: more than 2000 characters"),
        (["a"], "--lang fr", "add --language-name"),
        (["a"], "--out out.txt", "ends in .tsv"),
        (["a"], "--out in.tsv", "is an input too"),
        (["a"], "--split test", "goes with --data"),
        (["a"], "--table in.tsv other.csv", "other.csv, row 2: c0 has another sentence in in.tsv, row 2"),
    ],
)
def test_mistakes_cost_no_request(paraphrase, server, sentences, flags, message):
    Path("other.csv").write_text("id,text\nc0,b\n")
    assert message in paraphrase(sentences, flags, 1)
    assert not server.requests


@pytest.mark.parametrize("module", ["openai", "text_to_num"])
def test_a_missing_extra_is_named_first(paraphrase, server, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert ".[paraphrase]" in paraphrase(["a"], status=1)
    assert not server.requests
