// The rating page. It holds the one state of machine.js, and joins it to the document and to the server.

import { byId } from "../common/dom.js";
import { listen } from "./input.js";
import { hasChosen, initialState, transition, unplayed } from "./machine.js";
import { ask, askOnce } from "./network.js";
import * as outbox from "./outbox.js";
import { playOrPause, showPanels, toggleSlow } from "./panels.js";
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
    const { request } = state;
    outbox.keep(request);
    const reply = await ask(request.path, request.body, () => dispatch("unanswered"));
    outbox.drop(request);
    settle(reply);
  },
};

function settle({ answer, refusal, message }) {
  if (answer) dispatch("answered", answer);
  else dispatch(refusal === "closed" ? "close" : "refused", message);
}

// Ask whether the view still holds: the item may have gone to another rater, or a new one may have come.
async function refresh() {
  if (!["answering", "resting"].includes(state.phase) || hasChosen(state)) return;
  const about = state.view;
  const reply = await askOnce("next", {});
  if (reply?.answer) dispatch("refreshed", { view: reply.answer, about });
  else if (reply) settle(reply);
}

// The rater's language is not known until this first answer comes.
const { answer: protocol, message } = await ask("protocol", undefined, () => {
  byId("notice").textContent = "The server does not answer. Keep this page open, and it will go on trying.";
});
if (protocol) {
  state = initialState(protocol);
  renderProtocol(protocol);
  render(state, state);
  listen(dispatch, { play: () => playOrPause(unplayed(state)), slow: toggleSlow });
  window.addEventListener("beforeunload", (event) => state.phase === "sending" && event.preventDefault());
  // Also once the rater is done: another rater's correction can start a disagreement.
  setInterval(() => state.phase === "resting" && refresh(), POLL_MS);
  ON_ENTERING.loading();
} else {
  byId("notice").textContent = message;
}
