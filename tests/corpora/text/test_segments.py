from pathlib import Path

import pytest

from fairseq_divslt.cli import main


def section(tag, attributes, *texts):
    segments = "".join(f'<seg id="{number}">{text}</seg>\n' for number, text in enumerate(texts, 1))
    return f"<{tag} {attributes}><p>\n{segments}</p></{tag}>\n"


def document(name, *sections):
    return f'<doc origlang="en" id="{name}">\n{"".join(sections)}</doc>\n'


NEWS = document(
    "news 1",
    section("src", 'lang="en"', "R&amp;D.", "Thanks."),
    section("ref", 'lang="de" translator="B"', "Forschung.", "Vielen Dank."),
    section("ref", 'lang="de" translator="A"', "F&amp;E.", "Danke."),
    section("hyp", 'system="x" lang="de"', "falsch", "falsch"),
)
SUITE = document("suite", section("src", 'lang="en"', "No reference."))
TALK = document("news 2", section("src", 'lang="en"', "Yes."), section("ref", "lang='de' translator='A'", "Ja."))
CZECH = document("cs", section("src", 'lang="cs"', "Ano."), section("ref", 'lang="uk" translator="A"', "Так."))


@pytest.fixture
def gather(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(documents, arguments, name="a.xml"):
        Path(name).write_text(f"<?xml version='1.0'?>\n<dataset id='x'>\n{documents}</dataset>\n")
        if main(["simul", "gather", *arguments.split(), "--out", "s", "t"]):
            return capsys.readouterr().err
        return list(zip(*(Path(side).read_text().splitlines() for side in "st"), strict=True))

    return call


@pytest.mark.parametrize(
    ("arguments", "name"), [("--wmt a", "a"), ("--pair a.xml a.xml", "a.xml"), ("--pair a a", "a")]
)
def test_one_file_gives_each_source_with_its_reference(gather, caplog, arguments, name):
    caplog.set_level("INFO")
    assert gather(NEWS + SUITE + TALK, arguments, name) == [("R&D.", "F&E."), ("Thanks.", "Danke."), ("Yes.", "Ja.")]
    assert "translators A, B" in caplog.text and "3 pairs, and 1 left out" in caplog.text


def test_the_translator_and_the_languages_can_be_chosen(gather):
    assert gather(NEWS, "--wmt a.xml --translator B") == [("R&D.", "Forschung."), ("Thanks.", "Vielen Dank.")]
    assert gather(NEWS + CZECH, "--wmt a.xml --langs cs uk") == [("Ano.", "Так.")]


@pytest.mark.parametrize(
    ("documents", "arguments", "message"),
    [
        (NEWS + CZECH, "", "language pairs: cs uk, en de. Choose one with --langs"),
        (NEWS, "--langs de en", "language pairs: en de"),
        (NEWS, "--translator C", "It has: A, B"),
        (SUITE, "", "has no <ref> element"),
        (document("a", '<seg id="1">One side.</seg>'), "", "has no <src> element"),
        (NEWS.replace('<seg id="2">Thanks.</seg>', ""), "", "segment 2 of the document news 1 has no source"),
    ],
)
def test_what_is_ambiguous_or_incomplete_is_refused(gather, documents, arguments, message):
    assert message in gather(documents, f"--wmt a.xml {arguments}")
