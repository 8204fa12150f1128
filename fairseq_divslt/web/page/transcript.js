// The finished sentences, newest first. They are kept only here, so they outlast the server. A take holds those of
// one run of the camera, one file or one stretch of typing, and is saved as one file of subtitles.

import { byId, element } from "../common/dom.js";
import { Lost, ask } from "./network.js";
import { describeLag } from "./render.js";

let groups = 0; // of radio buttons, each of which needs a name

function clockTime(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

export class Take {
  #sentences = [];
  #list = element("ol", { reversed: true });
  #section;
  #began = performance.now();

  /** `title` heads the take, `stem` starts the name of a saved file, and `onProblem` gets a message for the user. */
  constructor(title, stem, onProblem) {
    const saver = (format) => {
      const label = `Save ${format.toUpperCase()}`;
      const onclick = () =>
        this.#save(stem, format).catch((error) => {
          onProblem(error instanceof Lost ? "The server must be running to save subtitles. Start it, and try again." : error.message);
        });
      return element("button", { type: "button", onclick, ariaLabel: `${label} subtitles of ${title}` }, label);
    };
    const heading = element("div", { className: "heading" }, element("h3", { title }, title), saver("srt"), saver("vtt"));
    this.#section = element("div", { className: "take" }, heading, this.#list);
  }

  /** The milliseconds since the take began. */
  clock() {
    return performance.now() - this.#began;
  }

  get isEmpty() {
    return !this.#sentences.length;
  }

  /** Add a sentence, as the server describes it. Only the newest one's alternatives stay open, unless they are in use. */
  add(sentence) {
    if (this.isEmpty) byId("takes").prepend(this.#section);
    byId("no-results").hidden = true;
    for (const open of byId("takes").querySelectorAll("details[open]:not(:focus-within)")) open.open = false;
    const kept = { start: sentence.start, end: sentence.end, text: sentence.text };
    this.#sentences.push(kept);

    const text = element("p", { className: "text", dir: "auto" }, sentence.text);
    const facts = [clockTime(sentence.start), sentence.lag && `lag ${describeLag(sentence.lag)}`, sentence.policy, sentence.note];
    const item = element("li", {}, text, element("p", { className: "facts" }, facts.filter(Boolean).join(" · ")));
    if (sentence.source) item.prepend(element("p", { className: "source", dir: "auto" }, sentence.source));
    const choices = [...new Set([sentence.text, ...sentence.alternatives])];
    if (choices.length > 1) item.append(alternatives(choices, (choice) => (text.textContent = kept.text = choice)));
    this.#list.prepend(item);
  }

  async #save(stem, format) {
    const { subtitles } = await ask("subtitles", { format, sentences: this.#sentences });
    const href = URL.createObjectURL(new Blob([subtitles], { type: "application/octet-stream" }));
    element("a", { href, download: `${stem}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }
}

/** Offer `choices`, of which the first is the caption as it was written. The chosen one goes into the subtitles. */
function alternatives(choices, onChoose) {
  const name = `alternatives-${groups++}`;
  const options = choices.map((choice, n) => {
    const radio = element("input", { type: "radio", name, checked: n === 0, onchange: () => onChoose(choice) });
    return element("label", {}, radio, element("span", { dir: "auto" }, choice), n ? "" : element("small", {}, "as written"));
  });
  const group = element("div", { role: "radiogroup", ariaLabel: "The wording to keep" }, ...options);
  return element("details", { open: true }, element("summary", {}, "Alternatives"), group);
}
