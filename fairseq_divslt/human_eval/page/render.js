// Draws a state of machine.js, apart from the item's panels. It keeps no state itself.

import { byId, element, fill, setText } from "../common/dom.js";
import { isCorrection, unplayed } from "./machine.js";

/** Write what never changes: the title, the instructions, the questions and the fixed words. */
export function renderProtocol({ title, instructions, questions, scale, words, dir }) {
  Object.assign(document.documentElement, { lang: words.language, dir });
  document.querySelectorAll("header, main").forEach((part) => (part.hidden = false));
  document.title = byId("title").textContent = title;
  byId("instructions").append(...instructions.map((text) => element("li", {}, text)));
  byId("digits").textContent = `${scale[0]}–${scale.at(-1)}`;
  for (const node of document.querySelectorAll("[data-word]")) node.textContent = words[node.dataset.word];
  for (const { name, prompt, labels } of questions) {
    const choices = scale.map((value, i) =>
      element("label", {}, element("input", { type: "radio", name, value }), element("b", {}, value), element("span", {}, labels[i])),
    );
    byId("questions").append(element("fieldset", {}, element("legend", {}, prompt), ...choices));
  }
}

/** Draw `state`. The focus and the scrolling move only if something has changed since the state `before`. */
export function render(state, before) {
  const { phase, item, view, protocol } = state;
  document.body.dataset.phase = phase;
  byId("form").hidden = byId("keys").hidden = !item;
  byId("report-form").hidden = phase !== "reporting";
  byId("rest").hidden = !["resting", "loading"].includes(phase);
  setText(byId("rest"), byId("rest").hidden ? "" : protocol.words[phase === "loading" ? phase : view.stage]);
  setText(byId("notice"), state.notice);
  renderProgress(state);
  renderQuestions(state);
  renderFeedback(state);
  renderButtons(state);
  moveAttention(state, before);
}

function renderProgress(state) {
  const { view, protocol: { words } } = state;
  let [progress, left, done, total] = ["", "", 0, 0];
  if (view?.stage === "practice") {
    [progress, done, total] = [fill(words.practice_progress, view), view.number - 1, view.total];
  } else if (view) {
    progress = isCorrection(state) ? words.correcting : fill(words.progress, { number: view.rated });
    [left, done, total] = [view.left ? fill(words.left, { number: view.left }) : "", view.rated, view.rated + view.left];
  }
  setText(byId("progress"), progress);
  setText(byId("left"), left);
  Object.assign(byId("bar"), { hidden: !total, max: total || 1, value: done });
}

function renderQuestions(state) {
  const { phase, draft, item } = state;
  const open = ["answering", "correcting"].includes(phase) && !unplayed(state).length;
  [...byId("questions").children].forEach((fieldset, question) => {
    fieldset.disabled = !open;
    fieldset.classList.toggle("active", question === state.question);
    for (const radio of fieldset.elements) {
      const score = Number(radio.value);
      radio.checked = score === draft[question];
      radio.parentNode.classList.toggle("right", phase === "explained" && score === item.answers[question]);
    }
  });
}

function renderFeedback({ phase, item, draft, protocol: { words } }) {
  byId("feedback").hidden = phase !== "explained";
  if (phase !== "explained") return;
  const [chosen, expected] = [draft.join(", "), item.answers.join(", ")];
  const verdict = fill(chosen === expected ? words.right : words.wrong, { chosen, expected });
  byId("feedback").replaceChildren(element("b", {}, `${verdict} `), element("bdi", {}, item.reason));
}

function renderButtons(state) {
  const { phase, item, view, protocol: { words } } = state;
  const practice = view?.stage === "practice";
  const saveWord = { explained: "continue", sending: "saving" }[phase] ?? (practice ? "check" : "save");
  const disabled = phase === "sending" || phase === "loading";
  const show = (id, shown) => Object.assign(byId(id), { hidden: !shown || phase === "reporting", disabled });
  setText(show("save", item), words[saveWord]);
  setText(show("back", view?.last), isCorrection(state) ? words.keep : words.correct);
  // Built-in practice is text, which cannot be broken. A practice recording can, and must not trap the rater.
  show("report", item && !isCorrection(state) && (!practice || unplayed(state).length));
}

function moveAttention(state, before) {
  const reveal = (node) => node?.scrollIntoView({ block: "nearest" });
  if (state.item?.ticket !== before.item?.ticket) {
    byId("problem").value = "";
    window.scrollTo(0, 0);
  } else if (state.draft !== before.draft) {
    reveal(byId("questions").children[before.question].querySelector(":checked"));
  } else if (state.notice !== before.notice && state.question !== before.question) {
    reveal(byId("questions").children[state.question]);
  }
  if (state.phase === before.phase) return;
  if (state.phase === "explained") reveal(byId("feedback"));
  if (state.phase === "reporting") byId("problem").focus();
  else byId("form").focus({ preventScroll: true });
}
