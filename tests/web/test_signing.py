import base64
import io
import sys

import pytest
from PIL import Image
from web.signs import jpeg, write_video
from web.site import Site, part, texts

from fairseq_divslt.web import feeds
from fairseq_divslt.web.models import load_models

SCRIPT = ".RG..BR.."


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "signs.mp4", SCRIPT).read_bytes()


def test_a_camera_gives_words_while_the_signing_goes_on_and_none_at_rest(site):
    tab = site.tab("device")
    assert (tab.sign("..")["start"], site.backends["colours"].requests) == (None, [])
    update = tab.sign("RG", start=2)
    assert update["start"] == pytest.approx(2000, abs=400)
    assert (update["caption"]["committed"], texts(update)) == ("Red Green", [])
    assert update["caption"]["tentative"].startswith(" guess")
    (sentence,) = tab.sign("B..", start=4)["finished"]
    assert (sentence["text"], sentence["alternatives"][1]) == ("Red Green Blue", "red green blue")
    assert (sentence["start"], sentence["end"]) == pytest.approx((2000, 5000), abs=400)
    assert texts(tab.sign("G", start=7, ends=True)) == ["Green"]


def test_a_new_policy_waits_for_the_next_sentence(site):
    tab = site.tab("device")
    tab.sign(".R")
    tab.policy = "none"
    (first,) = tab.sign("G..", start=2)["finished"]
    assert tab.sign("RG", start=5)["caption"] == {"committed": "", "tentative": ""}
    (second,) = tab.sign("..", start=7)["finished"]
    assert [(s["text"], s["policy"]) for s in (first, second)] == [
        ("Red Green", "local-agreement --chunk-ms 300"),
        ("Red Green", "none"),
    ]
    assert first["lag"]["amount"] < 1000 < second["end"] - second["start"] <= second["lag"]["amount"]


def test_two_tabs_share_a_model_and_nothing_else(site):
    one, other = site.tab("device"), site.tab("device")
    for second, letters in enumerate(zip(".RG", ".BR", strict=True)):
        for tab, letter in zip((one, other), letters, strict=True):
            tab.sign(letter, start=second)
    assert [texts(tab.sign("..", start=3)) for tab in (one, other)] == [["Red Green"], ["Blue Red"]]


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ([part(0, "not base64")], "no valid content"),
        ([part(0, jpeg(Image.new("RGB", (8, 8)), "PNG"))], "must be JPEG"),
        ([part(0, jpeg(Image.new("RGB", (1281, 8))))], "1280 pixels"),
        ([part(0, "")] * 65, "64 parts"),
        ([part(float("nan"), "")], "no valid start"),
        ([part(time, jpeg(Image.new("L", (8, 8)))) for time in (5000, 0)], "follows one at"),
        (["picture"], "no valid start"),
    ],
)
def test_bad_pictures_are_refused_with_the_cause(site, sent, message):
    response = site.tab("device").post("parts", parts=sent, ends=False)
    assert response.status_code == 400
    assert message in response.json["message"]


def test_a_file_is_read_only_as_far_as_it_has_played(site, video):
    tab = site.tab("file")
    assert tab.upload(video).json == {"duration": 9000}
    update = tab.play(until=1950, picture=True)
    assert (update["time"], update["caption"]["committed"]) == (pytest.approx(2000), "Red")
    shown = Image.open(io.BytesIO(base64.b64decode(update["picture"])))
    assert (shown.size, shown.getpixel((20, 20))[0] > 200) == ((64, 48), True)
    assert texts(tab.play()) == ["Red Green", "Blue Red"]


def test_a_slow_machine_skips_nothing_of_a_file(site, video, monkeypatch):
    quick, slow = site.tab("file"), site.tab("file")
    for tab in (quick, slow):
        tab.upload(video)
    expected = quick.play()
    monkeypatch.setattr(feeds, "WORK_SECONDS", -1)
    assert slow.post("play", until=None, picture=False, ends=False).json["time"] == pytest.approx(100)
    assert slow.play() == expected


def test_a_file_goes_on_from_its_last_sentence_in_a_new_stream(site, video):
    whole, resumed = site.tab("file"), site.tab("file")
    whole.upload(video)
    first, second = whole.play()["finished"]
    resumed.upload(video, start=first["end"])
    assert resumed.play()["finished"] == [second]


def test_a_damaged_file_keeps_the_sentences_before_the_damage(site, tmp_path):
    content = write_video(tmp_path / "signs.avi", ".RG..BBBBBBBBB", "mpeg4").read_bytes()
    tab = site.tab("file")
    tab.upload(content[: 2 * len(content) // 3])
    update = tab.play()
    assert texts(update) == ["Red Green", "Blue"]
    assert "cannot be read beyond" in update["problem"]


def test_what_is_no_video_is_refused_and_a_playlist_shows_no_other_file(site, tmp_path):
    other = write_video(tmp_path / "other.ts", "RG")
    playlists = [f"ffconcat version 1.0\nfile {other}\n", f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{other}\n"]
    for content in ("", "notes, and no video", *playlists):
        response = site.tab("file").upload(content.encode())
        assert response.status_code == 400
        assert response.json["message"].startswith("This is not a video")
        assert str(tmp_path) not in response.text
    assert (list(site.scratch.iterdir()), site.open_uploads(), len(site.streams)) == ([], [], 0)


def test_an_upload_may_reach_its_limit_and_not_pass_it(site, video):
    site.restart(upload_bytes=len(video))
    assert site.tab("file").upload(video).status_code == 200
    response = site.tab("file").upload(video + b" ")
    assert (response.status_code, "over the limit" in response.json["message"]) == (400, True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_video_is_kept(site, video):
    closed, abandoned = site.tab("file"), site.tab("file")
    for tab in (closed, abandoned):
        tab.upload(video)
    stalled = site.tab("file")
    stalled.post("piece", video[:100])
    assert (list(site.scratch.iterdir()), len(site.open_uploads())) == ([], 3)
    site.client.delete(closed.path)
    assert len(site.open_uploads()) == 2
    site.now = 61
    site.streams.close_idle()
    assert not site.open_uploads()


def test_every_policy_on_offer_runs_on_a_real_sign_model(video_model):
    site = Site(load_models([str(video_model)], "cpu", {}), {}, None)
    (model,) = site.client.get("/api/models").json["models"]
    assert {"local-agreement", "align-att", "fixed", "none"} <= {policy["name"] for policy in model["policies"]}
    for policy in model["policies"]:
        tab = site.tab("device", model=model["name"])
        tab.policy, tab.value = policy["name"], policy["value"]
        assert tab.sign("R", ends=True)["finished"][0]["policy"].startswith(policy["name"])
