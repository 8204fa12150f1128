// Turns the rater's clicks and keys into events.

import { byId } from "../common/dom.js";

const DOUBLE_CLICK_MS = 400;

/** Call `dispatch(event, detail)` for the events of machine.js, and `player.play` or `player.slow` for their keys. */
export function listen(dispatch, player) {
  listenToPointer(dispatch);
  document.addEventListener("keydown", (event) => {
    const action = keyAction(event, dispatch, player);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action();
  });
}

function listenToPointer(dispatch) {
  // The second half of a double click must not act on what the first half brought up. `detail` counts a mouse's
  // clicks and is 0 for a key; a phone may count each tap as a first.
  let checkedAt = -Infinity;
  for (const [id, name] of Object.entries({ save: "save", back: "correct", report: "report", "report-cancel": "cancel" })) {
    byId(id).addEventListener("click", ({ detail, timeStamp }) => {
      const explained = document.body.dataset.phase === "explained";
      if (detail > 1 || (detail && explained && timeStamp - checkedAt < DOUBLE_CLICK_MS)) return;
      checkedAt = timeStamp;
      dispatch(name);
    });
  }
  [...byId("questions").children].forEach((fieldset, question) => {
    fieldset.addEventListener("focusin", () => dispatch("focus", question));
    fieldset.addEventListener("click", ({ target }) => target.type === "radio" && dispatch("choose", { question, score: Number(target.value) }));
  });
  byId("form").addEventListener("submit", (event) => event.preventDefault());
  byId("report-form").addEventListener("submit", (event) => {
    event.preventDefault();
    dispatch("submit", byId("problem").value);
  });
  // A button that was clicked must not keep the focus, or Enter would press it again in place of saving.
  document.addEventListener("click", ({ detail, target }) => {
    if (detail && target === document.activeElement && target.matches("button")) byId("form").focus({ preventScroll: true });
  });
}

function keyAction(event, dispatch, player) {
  if (event.ctrlKey || event.metaKey || event.altKey) return null;
  if (event.key === "Escape") return () => dispatch("cancel");
  if (event.target === byId("problem")) return null;
  if (event.key === "Enter") return event.target.matches("button:not(#save)") ? null : () => dispatch("save");
  // A key's place stands in for its character on Arabic, Cyrillic or French keyboards.
  const key = (/^[a-z\d]$/i.test(event.key) ? event.key : (/^(?:Key|Digit)(.)$/.exec(event.code)?.[1] ?? "")).toLowerCase();
  if (/\d/.test(key)) return () => dispatch("choose", { score: Number(key) });
  return { b: () => dispatch("correct"), p: player.play, s: player.slow }[key];
}
