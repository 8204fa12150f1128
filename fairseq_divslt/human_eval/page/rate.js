// The rating page. It holds the one state of machine.js, and joins it to the document and to the server.

import { byId } from "../common/dom.js";
import { request, untilAnswered } from "../common/network.js";
import { listen } from "./input.js";
import { initialState, transition, unplayed } from "./machine.js";
import * as outbox from "./outbox.js";
import { playOrPause, showPanels, replaySlowly } from "./panels.js";
import { render, renderProtocol } from "./render.js";

const POLL_MS = 15000;

let state;

function dispatch(event, detail) {
  const before = state;
  state = transition(state, event, detail);
  if (state === before) return;
  if (state.item?.ticket !== before.item?.ticket) {
    const events = { onPlay: refresh, onTrouble: refresh, onPlayed: (position) => dispatch("played", position) };
    showPanels(state.item, unplayed(state), state.protocol.words, events);
  }
  render(state, before);
  if (state.phase !== before.phase) ON_ENTERING[state.phase]?.();
}

const ON_ENTERING = {
  async loading() {
    const unsent = outbox.unsent();
    if (unsent) dispatch("resend", unsent);
    else settle(await ask("next", {}, () => dispatch("unanswered")));
  },
  async sending() {
    const sent = state.request;
    outbox.keep(sent);
    const reply = await ask(sent.path, sent.body, () => dispatch("unanswered"));
    outbox.drop(sent);
    settle(reply);
  },
  correcting: refresh,
};

// Give {answer}, or {refusal, message} with the key of the server's refusal. Only the server's own word is final:
// anything else, such as a proxy's error page, gives null.
async function askOnce(path, body) {
  const response = await request(path, body);
  const refusal = response?.header("X-Refusal");
  if (refusal) return { refusal, message: response.text };
  return response?.json?.stage || response?.json?.questions ? { answer: response.json } : null;
}

const ask = (path, body, onFailure) => untilAnswered(() => askOnce(path, body), onFailure);

function settle({ answer, refusal, message }) {
  if (answer) dispatch("answered", answer);
  else dispatch(refusal.startsWith("closed") ? "close" : "refused", message);
}

// Ask whether the view still holds: another tab may have rated, the item may have gone, or a new one may have come.
async function refresh() {
  if (!["answering", "correcting", "resting"].includes(state.phase)) return;
  const about = state.view;
  const reply = await askOnce("next", {});
  if (reply?.answer) dispatch("refreshed", { view: reply.answer, about });
  else if (reply) settle(reply);
}

/** Bring the page up. common/start.js calls this once. */
export async function start() {
  // The rater's language is not known until this first answer comes.
  const { answer: protocol } = await ask("protocol", undefined, () => {
    byId("loading").textContent = "Loading… The server does not answer. Keep this page open, and it will go on trying.";
  });
  state = initialState(protocol);
  renderProtocol(protocol);
  render(state, state);
  listen(dispatch, { play: () => playOrPause(unplayed(state)), slow: replaySlowly });
  window.addEventListener("beforeunload", (event) => state.phase === "sending" && event.preventDefault());
  window.addEventListener("focus", refresh);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  // Also once the rater is done: another rater's correction can start a disagreement.
  setInterval(() => state.phase === "resting" && refresh(), POLL_MS);
  ON_ENTERING.loading();
}
