// The page's state machine. It touches neither the document nor the network: rate.js feeds it events, draws each
// state, and does what the state's phase calls for.
//
//   loading     sending on what an earlier visit left unsent, then asking the server what to do
//   answering   a practice item or a real one is on show
//   explained   the right answer to a practice item is on show
//   correcting  the last rating is on show, and can be changed
//   reporting   the rater is saying what is wrong with the item
//   sending     `request` is on its way to the server, and nothing can be changed
//   resting     no item needs the rater
//   closed      the rater is retired
//
// An event that the phase does not list in TRANSITIONS is ignored.

export function initialState(protocol) {
  return {
    protocol,
    phase: "loading",
    view: null, // the server's last answer
    item: null, // the one on show: the view's `item`, or its `last`
    draft: [], // the unsaved choices for `item`, by question
    question: 0, // the one that a digit answers
    setAside: null, // the draft of the view's `item`, while the last rating is on show
    played: [], // the positions of the recordings of the view's `item` that were played to their end
    request: null, // {path, body}, while sending
    outcome: "", // while loading, what became of the last request: it is the notice once the view has come
    notice: "",
  };
}

/** Give the state that follows `state` on `event`. */
export function transition(state, event, detail) {
  return TRANSITIONS[state.phase][event]?.(state, detail) ?? state;
}

/** Tell whether the item on show is one that has been rated already. */
export function isCorrection(state) {
  return Boolean(state.item?.scores);
}

/** List the positions of the recordings that must yet be played before the item on show can be rated. */
export function unplayed(state) {
  if (!state.item || isCorrection(state)) return [];
  return state.item.panels.flatMap(({ kind }, position) => (kind === "text" || state.played.includes(position) ? [] : [position]));
}

// Whether the rater has made a choice for the item on show that is not the stored one.
const hasChosen = ({ draft, item }) => draft.some((score, i) => score !== (item.scores?.[i] ?? null));

const notify = (state, key) => ({ ...state, notice: state.protocol.words[key] });
const send = (state, request) => ({ ...state, phase: "sending", request, notice: "" });

function close(state, message) {
  const notice = state.phase !== "sending" && state.item && hasChosen(state) ? state.protocol.words.closed_unsaved : message;
  return { ...initialState(state.protocol), phase: "closed", notice };
}

// Show the view's item. If it was on show before a correction, its choices and played recordings still stand.
function showView(state, view, notice = "") {
  const same = view.item && view.item.ticket === state.view?.item?.ticket;
  const draft = (same && state.setAside) || state.protocol.questions.map(() => null);
  return {
    ...initialState(state.protocol),
    phase: view.item ? "answering" : "resting",
    view,
    item: view.item,
    draft,
    question: Math.max(draft.indexOf(null), 0),
    played: same ? state.played : [],
    notice,
  };
}

// `question` is given for a click, and left out for a digit key, which moves on to the next question.
function choose(state, { score, question }) {
  if (!state.protocol.scale.includes(score)) return state;
  if (unplayed(state).length) return notify(state, "play_first");
  const draft = state.draft.map((chosen, i) => (i === (question ?? state.question) ? score : chosen));
  return { ...state, draft, question: question ?? (state.question + 1) % draft.length, notice: "" };
}

function save(state) {
  if (unplayed(state).length) return notify(state, "play_first");
  const question = state.draft.indexOf(null);
  if (question >= 0) return notify({ ...state, question }, state.draft.length > 1 ? "choose_each" : "choose_first");
  return state.view.stage === "practice" ? { ...state, phase: "explained", notice: "" } : sendRating(state);
}

// Of two choices for one item the server keeps the later. This one is later than all that the page knows of, even if
// they were made on a device whose clock is ahead.
function sendRating(state) {
  const chosen_at = Math.max(Date.now() / 1000, (state.view.last?.chosen_at ?? 0) + 0.001);
  return send(state, { path: "rate", body: { ticket: state.item.ticket, scores: state.draft, chosen_at } });
}

// Without a view, the request was left over from before a reload, and there may be more of those.
function delivered(state, view) {
  const { words } = state.protocol;
  if (!state.view) return { ...state, phase: "loading", request: null, outcome: words.recovered, notice: "" };
  return showView(state, view, state.request.path === "report" ? words.reported : isCorrection(state) ? words.corrected : "");
}

function openCorrection(state) {
  const { last } = state.view;
  if (!last) return state;
  return { ...state, phase: "correcting", item: last, draft: last.scores, question: 0, setAside: state.draft, notice: "" };
}

// The server has been asked, while `about` was the view, whether that still holds. A choice is never taken away: it
// can still be saved, even if the item has since been rated in another tab, or has gone to another rater.
function refreshed(state, { view, about }) {
  if (about !== state.view) return state;
  if (!state.item) return showView(state, view, view.item ? "" : state.notice);
  const stays = hasChosen(state) || view.item?.ticket === state.item.ticket;
  if (about.stage === "practice") return stays ? state : showView(state, view);
  const updated = { ...state, view: { ...view, stage: about.stage, item: about.item } };
  if (isCorrection(state)) return hasChosen(state) ? updated : { ...updated, item: view.last, draft: view.last.scores };
  if (stays) return updated;
  const { words } = state.protocol;
  const rated = view.last?.ticket === state.item.ticket ? words.rated_elsewhere : words.not_last;
  return showView(state, view, view.rated > about.rated ? rated : words.item_gone);
}

const focus = (state, question) => ({ ...state, question });
const played = (state, position) => ({ ...state, played: [...state.played, position], notice: "" });

const TRANSITIONS = {
  loading: {
    resend: send,
    answered: (state, view) => showView(state, view, state.outcome),
    unanswered: (state) => notify(state, "no_answer"),
    close,
  },
  answering: {
    choose,
    focus,
    save,
    played,
    refreshed,
    correct: openCorrection,
    report: (state) => ({ ...state, phase: "reporting", notice: "" }),
    close,
  },
  explained: {
    save: sendRating,
    close,
  },
  correcting: {
    choose,
    focus,
    save,
    refreshed,
    correct: (state) => showView(state, state.view),
    close,
  },
  reporting: {
    played,
    cancel: (state) => ({ ...state, phase: "answering" }),
    submit: (state, problem) => send(state, { path: "report", body: { ticket: state.item.ticket, problem } }),
    close,
  },
  sending: {
    answered: delivered,
    unanswered: (state) => notify(state, "not_saved_yet"),
    refused: (state, outcome) => ({ ...state, phase: "loading", request: null, outcome, notice: "" }),
    close,
  },
  resting: {
    refreshed,
    correct: openCorrection,
    close,
  },
  closed: {},
};
