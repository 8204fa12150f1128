"""`divslt human serve` as it is deployed: behind nginx with HTTPS and a path prefix, and in Firefox."""

import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from human_eval.helpers import exported, write_clip, write_table, write_tone
from human_eval.page.driving import expect, play_all, press, shows
from human_eval.page.firefox import ENTER, launch, wait_until
from support import ROOT

pytestmark = pytest.mark.slow

NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        {location}
    }}
}}
"""


def program(name, package):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"needs apt-get install {package}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def divslt_serve(*flags):
    """Yields the links of study.db's five raters."""
    with running(Path(sys.executable).with_name("divslt"), "human", "serve", "study.db", *flags) as server:
        yield [server.stdout.readline().split()[-1] for _ in range(5)]


@contextmanager
def nginx(port, upstream_port):
    """Runs nginx with the `location` that the manual gives."""
    manual = (ROOT / "docs/human-evaluation.md").read_text(encoding="utf-8")
    location = manual.split("```nginx\n")[1].split("```")[0].replace(":8000", f":{upstream_port}")
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1 -keyout key.pem"
    subprocess.run([program("openssl", "openssl"), *certificate.split(), "-out", "cert.pem"], check=True)
    Path("nginx.conf").write_text(NGINX.format(port=port, location=location))
    with running(program("nginx", "nginx"), "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"):
        wait_until(Path("nginx.pid").exists)  # it is written once the port is open
        yield


def test_a_campaign_behind_nginx_with_https_and_a_prefix(human, new_page):
    write_table(
        Path("pairs.csv"), "system source target", [("a", write_clip(Path("a.mp4")), write_tone(Path("a.wav")))]
    )
    human("create --protocol xsts --raters 5 --pairs pairs.csv --no-practice --out study.db")
    port, upstream = free_port(), free_port()
    flags = ["--port", str(upstream), "--url", f"https://127.0.0.1:{port}/study"]
    with nginx(port, upstream), ExitStack() as server:
        links = server.enter_context(divslt_serve(*flags))
        page = new_page(ignore_https_errors=True)
        for link in (links[0].rstrip("/"), human("raters study.db --add zoe").split()[1], links[1]):
            page.goto(link)
            shows(page, "0 saved")
            assert page.url == link.rstrip("/") + "/"
            play_all(page)
            if link == links[1]:  # nginx now answers 502
                server.close()
                press(page, "4", "Enter")
                expect(page.locator("#notice")).to_contain_text("Not saved yet")
                assert server.enter_context(divslt_serve(*flags)) == links
            else:
                press(page, "3", "Enter")
            shows(page, "1 saved")
        human("raters study.db --retire rater-2")
        press(page, "b", "5", "Enter")
        expect(page.locator("#notice")).to_contain_text("has closed this link")
    assert exported(human, "rater", "score") == [("rater-1", "3"), ("rater-2", "4"), ("zoe", "3")]
    assert human.json("score study.db")["unfinished"] == []


def test_practice_media_an_outage_and_a_correction_in_firefox(human, tmp_path):
    executable, port = program("firefox-esr", "firefox-esr"), str(free_port())
    write_table(
        Path("pairs.csv"), "system source target", [("a", write_clip(Path("a.mp4")), write_tone(Path("a.wav")))]
    )
    write_table(Path("practice.csv"), "source target score reason", [("eins", "one", 5, "The same.")])
    human("create --protocol xsts --raters 5 --pairs pairs.csv --practice practice.csv --out study.db")
    with launch(executable, tmp_path / "profile") as firefox:
        with divslt_serve("--port", port) as links:
            firefox.call("Navigate", url=links[0])
            firefox.expect("#progress", "Practice 1 of 1")
            firefox.click("input[value='2']")
            firefox.press(ENTER)
            firefox.expect("#feedback", "You chose 2. Expected: 5. The same.")
            firefox.press(ENTER)
            firefox.expect("#progress", "0 saved")
            firefox.click("#videos .slow")
            firefox.expect("#videos small", "Played")
            assert (firefox.read("video", "videoWidth"), firefox.read("video", "playbackRate")) == (48, 0.5)
            firefox.click("#panels .play")
            firefox.expect("#panels small", "Played")
        firefox.press("3", ENTER)
        firefox.expect("#notice", "Not saved yet")
        with divslt_serve("--port", port):
            firefox.expect("#progress", "1 saved")
            firefox.press("b", "4", ENTER)
            firefox.expect("#rest", "You have finished")
    assert exported(human, "score", "corrections") == [("4", "1")]
