import re
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from web.signs import MARKUP
from web.site import opening, texts

from fairseq_divslt.cli import main
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import read_subtitles
from fairseq_divslt.web.models import short_names, start_with


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "127.0.0.1:9000", "Origin": "http://127.0.0.1:9000"}, 200),  # through a tunnel
        ({"Host": "[::1]:8080", "Origin": "http://[::1]:8080"}, 200),
        ({"Host": "127.0.0.1:8080", "Origin": "https://lab.example"}, 200),  # through the proxy of --url
        ({"Host": "LAB.example", "Origin": "https://lab.example"}, 200),
        ({"Host": "localhost:8080", "Origin": "https://other.example"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:8080", "Origin": "https://lab.example:444"}, 403),
        ({"Host": "localhost:8080", "Origin": "null"}, 403),
        ({"Host": "localhost:8080", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Host": "other.example:8080", "Origin": "http://other.example:8080"}, 403),  # a name pointed at us
        ({"Host": "localhost.other.example"}, 403),
    ],
)
def test_only_the_pages_own_requests_are_taken(site, headers, status):
    site.restart(addresses=["https://lab.example/live/"])
    body = opening(model="shouter", source="text", policy="none")
    assert site.client.post("/api/streams", json=body, headers=headers).status_code == status
    assert len(site.streams) == (status == 200)


def test_another_site_may_link_to_the_page_but_not_load_from_it(site):
    for destination, status in (("document", 200), ("iframe", 403), ("script", 403)):
        with site.client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}) as response:
            assert response.status_code == status
            assert response.headers["Content-Security-Policy"].startswith("default-src 'self';")
    assert {site.client.get(path).status_code for path in ("/page/../server.py", "/common/hosting.py")} == {404}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy": "mine.py:Mine"}, "no such policy"),
        ({"value": 0}, "whole number from 1"),
        ({"value": 1.5}, "whole number"),
        ({"value": 10**400}, "whole number"),
        ({"value": None}, "whole number"),
        ({"value": "2"}, "no valid value"),
        ({"name": "short"}, "Invalid stream name"),
        ({"closes": [[]]}, "Invalid stream name"),
        ({"model": "other.pt"}, "no such model"),
        ({"model": "colours"}, "reads signing"),
    ],
)
def test_only_what_is_on_offer_can_be_opened(site, changes, message):
    assert message in site.open("text", **changes).json["message"]
    assert not len(site.streams)


def test_streams_are_limited_and_an_idle_one_makes_room(site):
    site.restart(streams=3, idle_seconds=10)
    used, kept, idle = (site.tab("text") for _ in range(3))
    site.now = 9
    used.type("a")
    kept.type("")
    refusal = site.open("text")
    assert (refusal.status_code, "--max-streams" in refusal.json["message"]) == (503, True)
    site.now = 11
    assert site.open("text").status_code == 200
    assert [tab.post("text", text="a", ends=False).status_code for tab in (used, kept, idle)] == [200, 200, 410]


def test_a_stream_at_work_holds_up_no_other_and_is_closed_only_afterwards(site):
    slow, other = site.tab("text"), site.tab("text")
    working, may_go_on, answers = threading.Event(), threading.Event(), []
    site.backends["shouter"].before_answering = lambda: working.is_set() or (working.set(), may_go_on.wait(60))
    thread = threading.Thread(target=lambda: answers.append(slow.post("text", text="slow", ends=True).json))
    thread.start()
    assert working.wait(60)
    assert texts(other.type("quick", ends=True)) == ["QUICK"]
    assert slow.post("text", text="more", ends=True).status_code == 409
    assert [site.client.get(tab.path).json["busy"] for tab in (slow, other)] == [True, False]
    site.client.delete(slow.path)
    assert len(site.streams) == 2
    may_go_on.set()
    thread.join()
    assert (texts(answers[0]), len(site.streams)) == (["SLOW"], 1)


def test_a_request_that_comes_twice_or_late_is_acted_on_once(site):
    tab = site.tab("device")
    tab.sign("RG")
    first = tab.sign("..", start=2)
    assert site.open("device", name=tab.name).status_code == 200
    tab.number -= 1
    assert (tab.sign("..", start=2), texts(first)) == (first, ["Red Green"])
    tab.number -= 2
    assert tab.post("parts", parts=[], ends=True).status_code == 409
    tab.number += 1
    assert (texts(tab.sign("B..", start=4)), len(site.streams)) == (["Blue"], 1)


def test_a_stream_whose_closing_was_lost_makes_room_and_a_late_opening_takes_none(site):
    site.restart(streams=1)
    first, second = site.tab("text").name, "a" * 16
    assert site.open("text", name=second, closes=[first]).status_code == 200
    site.client.delete(f"/api/streams/{second}")
    assert [site.open("text", name=name).status_code for name in (first, second)] == [410, 410]
    assert not len(site.streams)


def test_deeply_nested_json_is_refused(site):
    for path in ("/api/streams", "/api/subtitles", f"{site.tab('text').path}/text?number=1"):
        assert site.client.post(path, data="[" * 100_000, content_type="application/json").status_code == 400


def test_a_secret_opens_the_page_and_its_models(site):
    site.restart(secret="sesame")
    for query, status in (
        ("", 403),
        ("?token=", 403),
        ("?token=sesam", 403),
        ("?token=é", 403),
        ("?token=sesame", 200),
    ):
        body = opening(model="shouter", source="text", policy="none")
        responses = [site.client.get(path + query) for path in ("/", "/api/models")]
        responses.append(site.client.post(f"/api/streams{query}", json=body))
        assert ({response.status_code for response in responses}, len(site.streams)) == ({status}, status == 200)


@pytest.mark.parametrize(
    ("host", "flags", "variable", "printed"),
    [
        ("127.0.0.1", "", "", r"http://127\.0\.0\.1:8080()"),
        ("0.0.0.0", "", "", r"http://.+:8080/\?token=([\w-]{32})"),
        ("0.0.0.0", "--no-secret", "", r"http://.+:8080()"),
        ("127.0.0.1", "--url https://lab.example/live/", "", r"https://lab\.example/live/\?token=([\w-]{32})"),
        ("127.0.0.1", "--url https://lab.example/live", "mine", r"https://lab\.example/live/\?token=(mine)"),
    ],
)
def test_the_link_is_secret_unless_only_this_machine_reaches_it(monkeypatch, capsys, host, flags, variable, printed):
    listener, secrets = SimpleNamespace(getsockname=lambda: (host, 8080)), []
    monkeypatch.setenv("DIVSLT_SECRET", variable)
    monkeypatch.setattr("fairseq_divslt.serving.hosting.listen", lambda *_: nullcontext(listener))
    monkeypatch.setattr("fairseq_divslt.web.models.load_models", lambda *_: [])
    monkeypatch.setattr("fairseq_divslt.web.server.serve", lambda *given: secrets.append(given[-1] or ""))
    assert main(["serve", "model.pt", "--host", host, *flags.split()]) == 0
    assert [re.fullmatch(printed, capsys.readouterr().out.strip())[1]] == secrets


def test_a_failure_closes_its_stream_and_shows_the_page_no_traceback(site):
    site.backends["shouter"].before_answering = lambda: 1 / 0
    response = site.tab("text").post("text", text="a", ends=True)
    assert (response.status_code, len(site.streams)) == (500, 0)
    assert response.json == {"message": "The server has failed on this. Its terminal shows why."}


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_subtitles_keep_times_and_text(site, tmp_path, form):
    sentences = [{"start": 1000, "end": 2500, "text": "明日は\n\n雨"}, {"start": 4e6, "end": 4.1e6, "text": MARKUP}]
    content = site.client.post("/api/subtitles", json={"format": form, "sentences": sentences}).json["subtitles"]
    (path := tmp_path / f"out.{form}").write_text(content, encoding="utf-8")
    cues = read_subtitles(path)
    assert [(cue.start, cue.end) for cue in cues] == [(1, 2.5), (4000, 4100)]
    assert (cues[0].text, "<img" in content, "onerror" in cues[1].text) == ("明日は 雨", False, True)


def test_the_page_starts_with_the_policy_and_the_values_that_suit_each_model(site):
    start_with(site.models, {"segmenter": "fixed", "chunk_ms": 777, "chunk_size": 7})
    offered = [model["policies"] for model in site.client.get("/api/models").json["models"]]
    assert [(policies[0]["name"], policies[0]["value"]) for policies in offered] == [("fixed", 777), ("fixed", 7)]
    for wishes, message in (({"segmenter": "meaningful-unit"}, "unit suits none"), ({"chunk_ms": 0}, "from 1")):
        with pytest.raises(UserError, match=message):
            start_with(site.models, wishes)


def test_models_are_named_by_as_little_of_their_paths_as_tells_them_apart():
    given = ["/home/a/one/run/best.pt", "/home/a/two/run/best.pt", "/home/a/other/best.pt", "google-t5/t5-small"]
    expected = ["one/run/best.pt", "two/run/best.pt", "other/best.pt", "google-t5/t5-small"]
    assert list(short_names(given + given[:1]).values()) == expected
