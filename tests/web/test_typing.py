import random

import pytest
from web.site import texts

from fairseq_divslt.web import feeds


def test_words_are_committed_as_the_policy_allows_and_the_lag_is_worked_by_hand(site):
    tab = site.tab("text")
    assert tab.type("one two")["caption"]["committed"] == ""  # "two" may go on
    assert tab.type("one two three")["caption"]["committed"] == "ONE TWO"
    update = tab.type("one two three four five", ends=True)
    (sentence,) = update["finished"]
    assert (sentence["text"], sentence["policy"]) == ("ONE TWO THREE FOUR FIVE", "fixed --chunk-size 2")
    assert sentence["alternatives"][1] == "One Two Three Four Five"
    # The words came after 2, 2, 4, 4 and 5 words. One at a time, that is 2, 3, 4, 5 and 6, against 0, 1, 2, 3 and 4.
    assert sentence["lag"] == {"amount": pytest.approx(2), "unit": "words"}
    assert update["caption"] == {"committed": "", "tentative": ""}
    assert texts(tab.type("six", ends=True)) == ["SIX"]


def test_what_local_agreement_holds_back_is_tentative(site):
    tab = site.tab("text")
    tab.policy, tab.value = "local-agreement", 1
    assert tab.type("one two three ")["caption"] == {"committed": "ONE TWO", "tentative": " THREE"}


def test_only_new_words_are_read_until_an_earlier_one_or_the_policy_changes(site):
    tab, requests = site.tab("text"), site.backends["shouter"].requests
    for line in ("a b ", "a b cx", "a b c", "a b c d "):
        tab.type(line)
    assert [request.source.text for request in requests] == ["a b", "a b c d"]
    assert tab.type("a x c d ")["caption"]["committed"] == "A X C D"
    tab.value = 3
    assert tab.type("a x c d ")["caption"]["committed"] == "A X C"


@pytest.mark.parametrize("seed", range(5))
def test_a_line_gives_the_same_however_it_was_typed_and_mended(site, seed):
    draw, typed, pasted, line = random.Random(seed), site.tab("text"), site.tab("text"), ""
    for _ in range(60):
        line = line[: draw.randint(0, len(line))] if draw.random() < 0.1 else line + draw.choice("abcA  .雨")
        line = typed.type(line)["rest"]
    assert typed.type(line, ends=True) == pasted.type(line, ends=True)


def test_a_sentence_ends_once_the_next_begins_and_its_final_words_stay(site):
    tab, line, box, written = site.tab("text"), "Dr. Lee says that it rains. Take an umbrella with you. ", "", []
    for key in line:
        update = tab.type(box + key)
        box, written = update["rest"], [*written, *((s["source"], s["text"]) for s in update["finished"])]
        assert line.upper().startswith(" ".join([*(text for _, text in written), update["caption"]["committed"]]))
    assert written == [("Dr. Lee says that it rains. ", "DR. LEE SAYS THAT IT RAINS.")]
    assert texts(tab.type(box, ends=True)) == ["TAKE AN UMBRELLA WITH YOU."]


@pytest.mark.parametrize(
    "sentences",
    [
        ["\ufeff  The cafe\u0301 is shut.\t ", "It opens at nine 🙂. ", "Come  then"],
        ["明日は雨です。", "傘か\u3099要ります。", "はい"],
        [f"This is sentence number {number} of many. " for number in range(70)],
    ],
)
def test_each_sentence_of_a_paragraph_has_its_own_source(site, sentences):
    finished = site.tab("text").type("".join(sentences), ends=True)["finished"]
    assert [sentence["source"] for sentence in finished] == sentences


def test_japanese_is_read_a_character_at_a_time(site):
    tab = site.tab("text")
    tab.type("明日は雨")
    assert [request.source.text for request in site.backends["shouter"].requests] == ["明日", "明日は雨"]
    assert tab.type("明日は雨です", ends=True)["finished"][0]["lag"]["unit"] == "characters"


def test_a_slow_machine_answers_with_what_it_has(site, monkeypatch):
    monkeypatch.setattr(feeds, "WORK_SECONDS", -1)
    tab = site.tab("text")
    updates = [tab.post("text", text="a b c", ends=True).json for _ in range(5)]
    assert [update["more"] for update in updates] == [True] * 4 + [False]
    assert (updates[3]["caption"]["committed"], texts(updates[4])) == ("A B", ["A B C"])


def test_an_empty_line_gives_nothing_and_an_overlong_request_is_refused(site):
    tab = site.tab("text")
    assert texts(tab.type("", ends=True)) == texts(tab.type("  ", ends=True)) == []
    assert "5,000 characters" in tab.post("text", text="a " * 2501, ends=False).json["message"]
    assert not site.backends["shouter"].requests
