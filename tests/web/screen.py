"""What a user does on the live page, and sees there."""

import base64

from browsers import expect

from fairseq_divslt.media.subtitles import read_subtitles

# Gives the first caption that has both kinds of word, with their slants. Only an open sentence has tentative words.
BOTH_KINDS = """() => {
  const parts = ["committed", "tentative"].map((id) => document.getElementById(id));
  const shown = parts.map((part) => [part.textContent, getComputedStyle(part).fontStyle]);
  return shown.every(([text]) => text) && shown;
}"""

_DROP = """([name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (byte) => byte.charCodeAt())], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def click(page, name):
    page.get_by_role("button", name=name).first.click()


def drop(page, name, content):
    page.evaluate(_DROP, [name, base64.b64encode(content).decode()])


def paste(page, text):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_label("Type a sentence").focus()
    page.evaluate("(text) => navigator.clipboard.writeText(text)", text)
    page.keyboard.press("ControlOrMeta+V")


def sentences(page):
    """The transcript's, newest first, with its gaps."""
    return page.locator("#takes .text")


def is_ready(page):
    expect(page.locator("body")).to_have_attribute("data-phase", "ready")


def saved(page, form):
    with page.expect_download() as download:
        click(page, f"Save {form}")
    return download.value.suggested_filename, read_subtitles(download.value.path())


def wait_until(page, condition):
    for _ in range(9000):
        if condition():
            return
        page.wait_for_timeout(20)
    raise AssertionError("it never came about")
