// The page's state machine. It touches neither the document nor the network: live.js feeds it events and draws each
// state. A source is the camera, the microphone, a file or typed text, and one runs at a time.
//
//   connecting  asking the server for its models
//   ready       no source is running
//   starting    waiting for a device, or for a file's upload
//   running     the source is being translated
//   paused      a file is held where it is
//   finishing   the source has ended, and its last words are on their way
//
// An event that the phase does not list in TRANSITIONS is ignored.

const NO_CAPTION = { committed: "", tentative: "" };
const AT_REST = { phase: "ready", source: null, inSentence: false, behind: false, offline: false, progress: null };

export const initialState = {
  ...AT_REST,
  phase: "connecting",
  models: [],
  limits: null,
  model: null, // one of `models`
  policy: null, // one of the model's `policies`
  value: null, // of the policy's latency option, if it has one
  speaks: false, // the model has a voice, and the user wants to hear it
  choices: {}, // what the user has chosen, each under its question: see `withChoices`
  caption: NO_CAPTION, // the sentence that `isOpen`, or the last one until the next has words
  lag: null, // the last sentence's, as {amount, unit}
  delay: null, // milliseconds from the last input to its answer
  file: null, // the last one that was played
  notice: "",
};

/** Give the state that follows `state` on `event`. */
export function transition(state, event, detail) {
  return (TRANSITIONS[state.phase][event] ?? ALWAYS[event])?.(state, detail) ?? state;
}

// The user's choices stand as far as the server offers them: a restarted one may have other models.
function withChoices(state) {
  const named = (offers, name) => offers.find((offer) => offer.name === name) ?? offers[0];
  const model = named(state.models, state.choices.model);
  const policy = named(model.policies, state.choices[`policy of ${model.name}`]);
  const value = state.choices[`${policy.name} of ${model.name}`] ?? policy.value;
  const fresh = model.name !== state.model?.name && { caption: NO_CAPTION, lag: null, delay: null };
  return { ...state, ...fresh, model, policy, value, speaks: model.hasVoice && (state.choices.speaks ?? true) };
}

const choose = (state, question, answer) => withChoices({ ...state, choices: { ...state.choices, [question]: answer } });
const connected = (state, { models, limits }) => withChoices({ ...state, models, limits });
const finishedCaption = (text) => ({ committed: text, tentative: "" });

// This is the server's answer to some input, with what the source knows of its own pace.
function translated(state, { finished, caption, start = null, behind, delay, progress = null }) {
  const last = finished.at(-1);
  const kept = state.caption.isOpen ? NO_CAPTION : state.caption; // the open sentence may have been started anew
  return {
    ...state,
    caption: caption.committed || caption.tentative ? { ...caption, isOpen: true } : last ? finishedCaption(last.shown) : kept,
    lag: last?.lag ?? state.lag,
    delay: delay ?? state.delay,
    inSentence: start !== null,
    behind,
    progress,
  };
}

const enter = (phase) => (state) => ({ ...state, phase });

const ACTIVE = {
  translated,
  uploaded: (state, progress) => ({ ...state, progress }),
  fellBehind: (state) => ({ ...state, behind: true }),
  ended: (state, notice) => ({ ...state, ...AT_REST, caption: finishedCaption(state.caption.committed), notice: notice || state.notice }),
};

const ALWAYS = {
  connected,
  answered: (state) => (state.offline ? { ...state, offline: false } : state),
  unanswered: (state) => ({ ...state, offline: true, behind: false, inSentence: false }),
  notify: (state, notice) => (notice === state.notice ? state : { ...state, notice }),
  chooseWording: (state, text) => (state.caption.isOpen ? state : { ...state, caption: finishedCaption(text) }),
  chooseSpeaks: (state, speaks) => choose(state, "speaks", speaks),
  choosePolicy: (state, name) => choose(state, `policy of ${state.model.name}`, name),
  chooseValue: (state, value) => choose(state, `${state.policy.name} of ${state.model.name}`, value),
};

const TRANSITIONS = {
  connecting: { connected: (state, offer) => ({ ...connected(state, offer), phase: "ready" }) },
  ready: {
    chooseModel: (state, name) => choose(state, "model", name),
    start: (state, source) => ({ ...state, phase: "starting", source, caption: NO_CAPTION, notice: "" }),
  },
  starting: { ...ACTIVE, started: (state, file = state.file) => ({ ...state, phase: "running", file }), stop: enter("finishing") },
  running: { ...ACTIVE, pause: enter("paused"), stop: enter("finishing") },
  paused: { ...ACTIVE, pause: enter("running"), stop: enter("finishing") },
  finishing: ACTIVE,
};
