"""Talks through a back end that translates a text into itself, so that the sentences which were found can be read."""

import gc
import gzip
import random
import tracemalloc

import pytest
from phrasebook import Echo, stream_on

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sources.units import line_units, word_units

NEWS = [
    "The river authority which manages the locks between the two ports said on Tuesday that the repairs to the eastern "
    "gate would take at least six more weeks and that barges longer than ninety metres would have to wait until then.",
    "Dr. Lindqvist, who joined Norrvik Shipping Inc. in Jan. 2019, told The Harbour Gazette that costs rose 3.5%.",
    '"We cannot wait any longer!" she said, adding that the U.S. Senate had been told at 9 a.m. on Monday.',
    'Her deputy, J. R. Okafor Jr., asked: "Is that really the plan?"',
    "Nobody answered.",
    "About 40 barges, i.e. a third of the fleet, lie at berth No. 7 in St. Olav (approx. 2 km. away).",
    "Most are bound for the U.K.",
    "The rest carry grain, salt, etc. and vitamin A supplements to Oslo.",
    "Crews have waited... and waited.",
    "“It is a disaster,” Capt. Moreau said, “and it was foreseen.”",
    "Work began in 2021.",
    "20 divers took part, and one of them asked why Yahoo! had not reported it.",
    "Will it end?",
    "(Officials would not say.)",
    "Prices stand at $4.50 a tonne.",
]


def sentences(units, most_tokens=4000, lang="en", **options):
    backend = Echo()
    backend.most_source_tokens, backend.source_lang = most_tokens, lang
    steps = list(stream_on(backend, long_form=True, **options or {"segmenter": "none"}).run(units))
    return backend.sentences, steps


@pytest.mark.parametrize("options", [{}, {"chunk_size": 2}, {"segmenter": "local-agreement", "chunk_size": 1}])
def test_long_news_sentences_with_quotes_and_abbreviations_are_found_whole(options):
    found, steps = sentences(word_units(" ".join(NEWS).split()), **options)
    assert found == NEWS
    assert written(steps) == " ".join(NEWS)


@pytest.mark.parametrize(
    ("lang", "lines"),
    [
        ("en", ['well, he said " we win . "', "mr. li agreed .", "did he ?", "yes , in the u.s. army ."]),
        ("en", ["A dog runs on the grass", "Two men watch it.", "A girl reads The Harbour Gazette."]),
        ("de", ["Am 3. Oktober kam Dr. Weber, z.B. mit dem Zug.", "„Das geht nicht!“, sagte sie.", "Dann ging sie."]),
        ("ja", ["彼は「行く。待って。」と言った。", "本当？", "「はい。」", "iPhoneを3.5万円で買った。"]),
        ("zh", ["他说：“我们走。”", "明天会下雨！", "好。"]),
    ],
)
def test_other_ways_of_writing(lang, lines):
    unspaced = lang in ("ja", "zh")
    assert sentences(line_units(("" if unspaced else " ").join(lines), unspaced), lang=lang)[0] == lines


def test_a_sure_stop_costs_no_delay_and_a_doubtful_one_costs_a_word():
    _, steps = sentences(word_units(["We", "left.", "Then", "came", "Anna.", "She", "sat."]))
    assert [(step.read, step.translated) for step in steps] == [(2, 2), (6, 5), (7, 7)]


def test_without_punctuation_or_a_model_a_pause_ends_a_sentence():
    lines = ["so that is our plan", "it costs very little in the first year", "we will show you why"]
    words, pauses = " ".join(lines * 2).split(), {5, 13, 18, 23, 31}
    ends = [300 * n + 900 * sum(n > pause for pause in pauses) for n in range(1, len(words) + 1)]
    units = [Unit(word, start=end - 300, time=end) for word, end in zip(words, ends, strict=True)]
    assert sentences(units, lang="cy")[0] == lines * 2


@pytest.mark.parametrize("seed", range(40))
def test_no_word_is_lost_and_unread_words_change_nothing(seed):
    draw = random.Random(seed)
    vocabulary = draw.sample(
        ["dog", "runs", "The", "a", "Mr.", "end.", "no!", '"', "U.S.", "and,", "Li.", "。", "「"], 5
    )
    words, most = draw.choices(vocabulary, [9, 3, 1, 1, 1], k=draw.randint(2, 300)), draw.choice([20, 4000])
    options = draw.choice([{}, {"chunk_size": 3}])
    found, steps = sentences(word_units(words), most, "de", **options)
    assert " ".join(found) == written(steps) == " ".join(words)
    assert all(len(text.split()) <= 240 and len(text.replace(" ", "")) <= most / 2 + 4 for text in found)
    read = draw.randrange(1, len(words))
    _, other = sentences(word_units([*words[:read], *draw.choices(vocabulary, k=3)]), most, "de", **options)
    assert [step for step in other if step.read <= read] == [step for step in steps if step.read <= read]


@pytest.mark.parametrize("punctuated", [True, False])
def test_a_stream_of_20000_words_ends_with_the_memory_and_the_requests_that_it_had_at_2000(punctuated):
    text = " ".join(NEWS) if punctuated else "and so we went on down the long road"
    units, backend = word_units(text.split()), Echo()
    backend.source_lang = "de"  # or the English model would read 20,000 words
    stream, measures = stream_on(backend, long_form=True, chunk_size=8), []
    tracemalloc.start()
    for number in range(20_001):
        stream.read(units[number % len(units)])
        backend.sentences.clear()
        if number in (2000, 20_000):
            gc.collect()  # which also empties the interpreter's stocks of freed objects
            measures.append((tracemalloc.get_traced_memory()[0], backend.longest))
    tracemalloc.stop()
    (early_bytes, early_request), (late_bytes, late_request) = measures
    assert late_request == early_request and late_bytes - early_bytes < 18_000  # under a byte a word


def test_real_captions_joined_into_a_talk_come_apart_again(corpora):
    with gzip.open(corpora / "multi30k/val.en.gz", "rt", encoding="utf-8") as stream:
        lines = [" ".join(line.split()) for line in stream]
    found, _ = sentences(word_units(" ".join(lines).split()))
    assert len(set(found) & set(lines)) > 0.98 * len(set(lines))
