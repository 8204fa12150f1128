// The finished sentences, newest first. Only the tab keeps them, so they outlast the server, and a reload too. A take
// holds those of one run of a device, one file or one stretch of typing, and is saved as one file of subtitles.
//
// An entry has a `start` and an `end`. One with `text` is a sentence, which may be `cutBefore`, `cutAfter` or
// `unsure`. One without is a gap: a time of which the model got nothing.

import { byId, element } from "../common/dom.js";
import { recall, remember } from "./memory.js";
import { ask } from "./network.js";
import { describeLag } from "./render.js";

const JOINED_MS = 3000; // gaps so close together, with no sentence between them, are shown as one
const NO_ROOM = "The browser cannot keep this transcript. Save its subtitles before you reload.";

let takes = [];
let groups = 0; // of radio buttons, each of which needs a name
let dispatch;

/** Give an entry's text as it is shown and saved. A reader who chooses a wording has settled the doubt. */
export function wording({ text, chosen, cutBefore, cutAfter, unsure }) {
  const parts = [cutBefore && "[…]", chosen ?? text, unsure && !chosen && "[?]", cutAfter && "[…]"];
  return text ? parts.filter(Boolean).join(" ") : "[not translated]";
}

function clockTime(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function changed() {
  const isEmpty = takes.every((take) => take.isEmpty);
  [byId("no-results").hidden, byId("clear").hidden] = [!isEmpty, isEmpty];
  if (!remember("takes", takes)) dispatch("notify", NO_ROOM);
}

/** Show the takes from before a reload, and mark where that broke the last one off. `onEvent` gets the page's events. */
export function openTranscript(onEvent) {
  dispatch = onEvent;
  takes = recall("takes", []).map(({ entries, ...about }) => new Take(about, entries));
  recall("break", []).forEach((entry) => takes.at(-1)?.add(entry));
  remember("break", []);
  changed();
  byId("clear").addEventListener("click", () => {
    if (!confirm("Clear the transcript? What you have not saved will be lost.")) return;
    takes.forEach((take) => take.clear());
    takes = takes.slice(-1); // its source may still be running
    changed();
    byId("results").focus();
  });
}

/** Give the take for what is typed into `model`. It goes on from one line to the next. */
export function typedTake(model) {
  const last = takes.at(-1);
  return last?.typedInto === model && !last.isEmpty ? last : new Take({ title: "Typed", stem: "typed", typedInto: model });
}

export class Take {
  #about;
  #entries = [];
  #list = element("ol", { reversed: true });
  #section;

  /** `title` heads the take, and `stem` starts the name of a saved file. */
  constructor({ title, stem, typedInto, began = Date.now() }, entries = []) {
    this.#about = { title, stem, typedInto, began };
    const saver = (format) => {
      const label = `Save ${format.toUpperCase()}`;
      const onclick = ({ target }) => target.ariaBusy === "true" || this.#save(format, target);
      return element("button", { type: "button", onclick, ariaLabel: `${label} subtitles of ${title}` }, label);
    };
    const heading = element("div", { className: "heading" }, element("h3", { title }, title), saver("srt"), saver("vtt"));
    this.#section = element("div", { className: "take" }, heading, this.#list);
    entries.forEach((entry) => this.#insert(entry));
  }

  toJSON() {
    return { ...this.#about, entries: this.#entries };
  }

  get typedInto() {
    return this.#about.typedInto;
  }

  get isEmpty() {
    return !this.#entries.length;
  }

  /** When the last entry ends. */
  get end() {
    return this.#entries.at(-1)?.end ?? 0;
  }

  /** Give the milliseconds from the take's beginning to `date`. */
  timeOf(date) {
    return date - this.#about.began;
  }

  /** Make this the take that is being added to. */
  begin() {
    takes = [...takes.filter((take) => take !== this && !take.isEmpty), this];
    changed();
  }

  /** Note the `entries` that a reload would have to add, if it came now. */
  expectBreak(entries) {
    remember("break", entries);
  }

  /** Add an entry. Only the newest sentence's alternatives stay open, unless they are in use. */
  add(entry) {
    const last = this.#entries.at(-1);
    const joins = last && !last.text && !entry.text && entry.start - last.end < JOINED_MS;
    if (joins) {
      this.#entries.pop();
      this.#list.firstElementChild.remove();
    }
    for (const open of byId("takes").querySelectorAll("details[open]:not(:focus-within)")) open.open = !entry.text;
    this.#insert(joins ? { start: last.start, end: entry.end } : entry, true);
    changed();
  }

  clear() {
    this.#entries = [];
    this.#list.replaceChildren();
    this.#section.remove();
  }

  // A sentence that a gap has interrupted may end after that gap has been added.
  #insert(entry, isNew = false) {
    if (this.isEmpty) byId("takes").prepend(this.#section);
    const place = this.#entries.findLastIndex((other) => other.start <= entry.start) + 1;
    this.#list.insertBefore(listItem(entry, isNew), this.#list.children[this.#entries.length - place] ?? null);
    this.#entries.splice(place, 0, entry);
  }

  async #save(format, button) {
    const sentences = this.#entries.map((entry) => ({ start: entry.start, end: entry.end, text: wording(entry) }));
    button.ariaBusy = "true";
    try {
      const { subtitles } = await ask("subtitles", { format, sentences, typed: Boolean(this.typedInto) }, { dispatch });
      const href = URL.createObjectURL(new Blob([subtitles], { type: "application/octet-stream" }));
      element("a", { href, download: `${this.#about.stem}.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    } catch (error) {
      dispatch("notify", error.message);
    } finally {
      button.ariaBusy = "false";
    }
  }
}

function listItem(entry, isNew) {
  const text = element("p", { className: "text", dir: "auto" }, wording(entry));
  const length = !entry.text && entry.end > entry.start && `for ${((entry.end - entry.start) / 1000).toFixed(1)} s`;
  const cut = (entry.cutBefore || entry.cutAfter) && "a part may be missing";
  const facts = [clockTime(entry.start), length, entry.lag && `lag ${describeLag(entry.lag)}`, entry.policy, cut, entry.unsure && "the model is unsure"];
  const item = element("li", { className: entry.text ? "" : "gap" }, text, element("p", { className: "facts" }, facts.filter(Boolean).join(" · ")));
  if (entry.source) item.prepend(element("p", { className: "source", dir: "auto" }, entry.source));
  const choices = [...new Set([entry.text, ...(entry.alternatives ?? [])])];
  function onChoose(choice) {
    entry.chosen = choice;
    dispatch("chooseWording", (text.textContent = wording(entry)));
    changed();
  }
  if (choices.length > 1) item.append(alternatives(choices, entry.chosen ?? entry.text, onChoose, isNew));
  return item;
}

/** Offer `choices`, of which the first is the caption as it was written. The `chosen` one goes into the subtitles. */
function alternatives(choices, chosen, onChoose, open) {
  const name = `alternatives-${groups++}`;
  const options = choices.map((choice, n) => {
    const radio = element("input", { type: "radio", name, checked: choice === chosen, onchange: () => onChoose(choice) });
    return element("label", {}, radio, element("span", { dir: "auto" }, choice), n ? "" : element("small", {}, "as written"));
  });
  const group = element("div", { role: "radiogroup", ariaLabel: "The wording to keep" }, ...options);
  return element("details", { open }, element("summary", {}, "Alternatives"), group);
}
