import json
import random
import socket
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from human_eval.helpers import PATIENCE, Rater, exported, progress, write_lines, write_table, write_tone


@pytest.mark.parametrize(("scores", "extra"), [((3, 4, 4), 0), ((2, 4, 4), 2)])
def test_three_raters_then_two_more_on_disagreement(human, scores, extra):
    raters = human.text_site(1, raters="6").raters
    for rater in raters[:3]:
        rater.next()
    assert raters[3].next()["stage"] == "waiting"
    for rater, score in zip(raters, scores, strict=False):
        rater.rate(score)
    assert (progress(human)["needed"], progress(human)["disputed"]) == (extra, extra // 2)
    assert [row["needed"] for row in human.json("score study.db")["unfinished"]] == [extra] * bool(extra)
    assert [len(rater.rate_all(lambda _: [1])) for rater in raters] == [0, 0, 0, extra // 2, extra // 2, 0]
    assert {rater.next()["stage"] for rater in raters} == {"done"}
    assert human.json("score study.db")["results"][0]["raw"] == (2 if extra else 4)


def test_an_abandoned_item_returns_to_the_pool(human):
    site = human.text_site(1)
    gone, slow, quick, late, _ = site.raters
    lost = gone.next()["item"]
    site.now += 1
    kept = slow.next()["item"]
    quick.rate(3)
    site.now += PATIENCE - 2
    assert late.next()["stage"] == "waiting"
    site.now += 10
    late.rate(3)
    assert slow.send(kept["ticket"], [3]).status_code == 200
    assert sorted(row["rater"] for row in exported(human)) == ["rater-2", "rater-3", "rater-4"]
    assert gone.next()["stage"] == "done"
    assert gone.send(lost["ticket"], [4]).status_code == 200
    assert [row["rater"] for row in exported(human) if row["late"] == "1"] == ["rater-1"]


def test_a_reload_or_a_second_tab_shows_the_same_item(human):
    rater = human.text_site(20).raters[0]
    assert rater.next() == rater.next()


def test_a_correction_leaves_the_current_item_and_becomes_the_last_rating(human):
    rater = human.text_site(3).raters[0]
    first, second = rater.rate(1), rater.rate(2)
    current = rater.next()["item"]
    view = rater.send(second["ticket"], [5]).json
    assert (view["last"]["scores"], view["item"], view["rated"]) == ([5], current, 2)
    rater.site.now += 1
    for _ in range(2):  # from a tab that still showed it, and again after a lost answer
        assert rater.send(first["ticket"], [4]).json["last"]["ticket"] == first["ticket"]
    assert sorted((row["score"], row["corrections"]) for row in exported(human)) == [("4", "1"), ("5", "1")]


def test_a_correction_starts_or_ends_a_disagreement(human):
    raters = human.text_site(1).raters
    ticket = [rater.rate(3) for rater in raters[:3]][0]["ticket"]  # noqa: RUF015 - all three rate
    for score, needed in ((1, 2), (3, 0), (5, 2)):
        raters[0].send(ticket, [score])
        assert progress(human)["needed"] == needed
    raters[3].rate(3)
    raters[0].send(ticket, [3])
    assert progress(human)["needed"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_events_ends_with_three_or_five(human, seed):
    draw, site = random.Random(seed), human.text_site(8, raters="6")
    raters, screens, saved = site.raters, {}, {}

    def send(number, item):
        score = draw.randint(2, 4)
        if item and raters[number].send(item["ticket"], [score]).status_code == 200:
            saved[f"rater-{number + 1}", item["panels"][1]["text"]] = str(score)

    for _ in range(120):
        number, event = draw.randrange(6), draw.choice(["next", "next", "item", "last", "wait"])
        if event == "next":
            screens[number] = raters[number].next()
        elif event == "wait":
            site.now += PATIENCE / 2
        else:
            send(number, screens.get(number, {}).get(event))
    while any((views := [rater.next() for rater in raters])[n]["stage"] != "done" for n in range(6)):
        for number, view in enumerate(views):
            send(number, view["item"])
    rows = exported(human)
    assert sorted(((row["rater"], row["target"]), row["score"]) for row in rows) == sorted(saved.items())
    for item in range(8):
        scores = [int(row["score"]) for row in rows if row["target"] == f"target {item}"]
        late = sum(row["late"] == "1" for row in rows if row["target"] == f"target {item}")
        assert 5 <= len(scores) <= 5 + late or (3 <= len(scores) <= 3 + late and max(scores) - min(scores) < 2)


def test_a_small_pool_can_grow(human):
    site = human.text_site(1, raters="3")
    for rater, score in zip(site.raters, (1, 3, 5), strict=True):
        rater.rate(score)
    assert progress(human)["beyond_pool"] == 1
    links = [rater.link for rater in site.raters]
    human("raters study.db --add 2")
    assert [rater.link for rater in site.raters[:3]] == links
    assert [len(rater.rate_all(lambda _: [2])) for rater in site.raters] == [0, 0, 0, 1, 1]


def test_mos_has_three_questions_and_no_extra_raters(human):
    write_lines(Path("list"), [write_tone(Path("a.wav")), ""])
    raters = human.site("--hyp a=list", protocol="mos").raters
    for rater, scores in zip(raters, [(1, 5, 2), (5, 4, 2), (3, 1, 5)], strict=False):
        rater.rate(*scores)
    assert raters[3].next()["stage"] == "done"
    results = human.json("score study.db")["results"]
    assert {row["question"]: row["raw"] for row in results} == {"clarity": 3, "sound_quality": 4, "naturalness": 2}
    assert "holds mos ratings" in human.error("score study.db --protocol xsts")


def test_the_whole_pool_rates_accuracy_and_diversity(human):
    write_table(Path("pairs.csv"), "system reference target target_2 target_3", [("a", "r", "x", "y", "z")])
    for number, rater in enumerate(human.site("--pairs pairs.csv", protocol="diversity", raters="4").raters):
        rater.rate(5, 4 * (number == 0))
    assert [row["raw"] for row in human.json("score study.db")["results"]] == [5, 1]


@pytest.mark.parametrize("protocol", ["xsts", "mos", "diversity"])
def test_practice_comes_first_and_counts_for_nothing(human, protocol):
    tone = write_tone(Path("a.wav"))
    write_table(Path("pairs.csv"), "system source target target_2 target_3", [("a", "s", tone, "y", "z")])
    rater = human.site("--pairs pairs.csv", protocol=protocol, practice="").raters[0]
    while (view := rater.next())["stage"] == "practice":
        assert "model-labelled" in view["item"]["reason"]
        for _ in range(2):
            after = rater.send(view["item"]["ticket"], view["item"]["answers"]).json
        assert after.get("number", view["total"] + 1) == view["number"] + 1
    assert view["stage"] == "rating"
    assert "no ratings yet" in human.error("export study.db")


def test_the_users_own_practice(human):
    write_table(Path("practice.csv"), "source target score reason", [(write_tone(Path("a.wav")), "beep", 5, "Why.")])
    rater = human.text_site(1, practice="--practice practice.csv").raters[0]
    item = rater.next()["item"]
    assert (item["answers"], item["reason"]) == ([5], "Why.")
    assert rater.client.get(f"{rater.link}media/{item['ticket']}/0").data == Path("a.wav").read_bytes()


def test_equal_outputs_are_shown_once_and_count_for_both(human):
    rows = [("a", "s", "same"), ("b", "s", "same"), ("a", "t", "good"), ("b", "t", "bad")]
    write_table(Path("pairs.csv"), "system source target", rows)
    for rater in human.site("--pairs pairs.csv").raters[:3]:
        assert len(rater.rate_all(lambda item: [{"same": 3, "good": 5, "bad": 1}[item["panels"][1]["text"]]])) == 3
    report = human.json("score study.db")
    assert [(row["system"], row["raw"]) for row in report["results"]] == [("a", 4), ("b", 2)]
    assert report["agreement"][0]["items"] == 3


def test_nothing_tells_of_a_system_a_calibration_item_or_another_score(human):
    rows = [
        (system, f"secret-id{n}", f"source {n}", write_tone(Path(f"{system}/{n}.wav"), 300 + 10 * n + len(system)))
        for system in ("secret-a", "secret-bb")
        for n in range(10)
    ]
    write_table(Path("pairs.csv"), "system id source target", rows)
    write_table(Path("known.csv"), "source target consensus", [("source c", write_tone(Path("secret-c.wav")), 4.25)])
    raters = human.site("--pairs pairs.csv --calibration-items known.csv").raters
    orders, tickets, shapes = [], [], set()
    for rater in raters[:2]:
        responses = [rater.client.get(rater.link + path) for path in ("", "page/rate.js", "protocol")]
        orders.append([])
        while item := (response := rater.client.post(rater.link + "next")).json["item"]:
            responses += [response, rater.client.get(f"{rater.link}media/{item['ticket']}/1")]
            orders[-1].append(responses[-1].data)
            tickets.append(item["ticket"])
            shapes.add(json.dumps({**item, "ticket": len(item["ticket"])}).replace(item["panels"][0]["text"], ""))
            assert item["scores"] is None
            responses.append(rater.send(item["ticket"], [2]))
        for response in responses:
            with response:
                assert response.status_code == 200
                assert b"secret" not in response.data + str(response.headers).encode()
    assert (len(shapes), len(set(tickets))) == (1, 42)
    assert sorted(orders[0]) == sorted(orders[1])
    assert orders[0] != orders[1]
    assert set(orders[0][:10]) != {path.read_bytes() for path in Path("secret-a").iterdir()}


def test_a_wrong_link_sees_and_changes_nothing(human):
    write_table(Path("pairs.csv"), "system source target", [("a", "s", write_tone(Path("a.wav")))])
    site = human.site("--pairs pairs.csv")
    rater, other = site.raters[:2]
    ticket = rater.next()["item"]["ticket"]
    before = Path("study.db").read_bytes()
    for link in ("/", "/r/", "/r/1/", "/r/%25/", rater.link[:-2] + "/", rater.link[:-1] + "0/"):
        responses = [site.client.get(link + path) for path in ("", "protocol", "page/rate.js", f"media/{ticket}/1")]
        responses += [site.client.post(link + "next"), Rater(site, link).send(ticket, [3])]
        assert {(r.status_code, r.text) for r in responses} == {
            (404, "Nothing is here. Check that you have your whole link.")
        }
    assert other.send(ticket, [3]).status_code == 409
    assert Path("study.db").read_bytes() == before


def test_only_a_raters_own_media_is_served(human):
    tone = write_tone(Path("a.wav")).read_bytes()
    write_table(Path("pairs.csv"), "system source target", [("a", "s", "a.wav")])
    rater, other = human.site("--pairs pairs.csv").raters[:2]
    Path("a.wav").write_text("the campaign has its own copy")
    media = f"media/{rater.next()['item']['ticket']}"
    assert rater.client.get(f"{rater.link}{media}/1").data == tone
    part = rater.client.get(f"{rater.link}{media}/1", headers={"Range": "bytes=10-19"})
    assert (part.status_code, part.data) == (206, tone[10:20])
    assert other.client.get(f"{other.link}{media}/1").status_code == 404
    for path in (f"{media}/0", f"{media}/2", "media/1/1", "a.wav", "study.db", "page/../schema.sql", "page/pairs.csv"):
        assert rater.client.get(rater.link + path).status_code == 404


def test_a_score_off_the_scale_is_refused(human):
    rater = human.text_site(1).raters[0]
    ticket = rater.next()["item"]["ticket"]
    for scores in ([0], [6], [3.5], ["3"], [True], [], [3, 3], 3, None):
        assert rater.send(ticket, scores).status_code == 400
    for time in ("now", None, float("nan"), 10**400):
        assert rater.send(ticket, [3], chosen_at=time).status_code == 400
    assert rater.client.post(rater.link + "rate", data="[" * 4000, content_type="application/json").status_code == 400
    assert rater.send("x" * 5000, [3]).status_code == 413
    assert progress(human)["ratings"] == 0


def test_a_rating_that_cannot_be_stored_is_not_acknowledged(human):
    site = human.text_site(1)
    rater = site.raters[0]
    ticket = rater.next()["item"]["ticket"]
    for read_only, status in ((1, 503), (0, 200)):
        assert progress(human)["ratings"] == 0
        with site.campaign.transaction() as db:
            db.execute(f"PRAGMA query_only = {read_only}")
        assert rater.send(ticket, [3]).status_code == status


def test_exports_keep_text_as_text_and_score_as_the_campaign_does(human):
    texts = ["=1+1", "+1", "@SUM(A1)", '雨, "said" he']
    rows = [("+rl", f"s{n}", text, "") for n, text in enumerate(texts)] + [("", "x", "y", 2.5)]
    write_table(Path("pairs.csv"), "system source target consensus", rows)
    site = human.site("--pairs pairs.csv --direction ja-en")
    for number, rater in enumerate(site.raters[:3]):
        rater.rate_all(lambda item, number=number: [2 + (number + len(item["panels"][1]["text"])) % 2])
    assert Counter(row["target"] for row in exported(human)) == dict.fromkeys(
        ["\t=1+1", "\t+1", "\t@SUM(A1)", texts[3], "y"], 3
    )
    report = human.json("score study.db")
    assert report["method"] == "shift"
    for name in ("out.csv", "out.tsv", "out.xlsx", "out.jsonl"):
        human(f"export study.db --out {name}")
        assert human.json(f"score {name}") == report
    cells = [row[-1] for row in openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2)]
    assert {(cell.value, cell.data_type) for cell in cells} == {(text, "s") for text in [*texts, "y"]}
    assert {json.loads(line)["target"] for line in Path("out.jsonl").read_text().splitlines()} == {*texts, "y"}
    assert "is an input too" in human.error("export study.db --out study.db")


def test_status_shows_each_rater(human):
    site = human.text_site(2)
    rater = site.raters[0]
    ticket = rater.next()["item"]["ticket"]
    site.now += 12
    rater.send(ticket, [3])
    assert "rater-1 0 1 12.0 2023-11-14T22:13:32Z" in " ".join(human("status study.db").split())


def test_a_port_in_use_is_named(human):
    human.text_site(1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --host or --port" in human.error(f"serve study.db --port {taken.getsockname()[1]}")


def test_a_crowd_of_raters_and_a_killed_server_lose_nothing(benchmark, tmp_path):
    figures = benchmark.measure_server(tmp_path, items=30, raters=10)
    assert figures["requests_cut_off"] > 0
    assert (figures["lost"], figures["unacknowledged"], figures["rated_twice"]) == (0, 0, 0)
    assert set(figures["items_by_ratings"]) == {3, 5}
    assert sum(figures["items_by_ratings"].values()) == 30
