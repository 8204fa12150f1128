// The page's state machine. It touches neither the document nor the network: live.js feeds it events and draws each
// state. A source is the camera, a file or typed text, and one runs at a time.
//
//   connecting  asking the server for its models
//   ready       no source is running
//   starting    waiting for the camera, or for a file's upload
//   running     the source is being translated
//   paused      a file is held where it is
//   finishing   the source has ended, and its last words are on their way
//
// An event that the phase does not list in TRANSITIONS is ignored.

const NO_CAPTION = { committed: "", tentative: "" };
const AT_REST = { phase: "ready", source: null, signing: false, behind: false, offline: false, progress: null };

export const initialState = {
  ...AT_REST,
  phase: "connecting",
  models: [],
  limits: null,
  model: null, // one of `models`
  policy: null, // one of the model's `policies`
  value: null, // of the policy's latency option, if it has one
  caption: NO_CAPTION, // the open sentence, or the last one until the next has words
  lag: null, // the last sentence's, as {amount, unit}
  delay: null, // milliseconds from the last input to its answer
  file: null, // the last one that was played
  notice: "",
};

/** Give the state that follows `state` on `event`. */
export function transition(state, event, detail) {
  return (TRANSITIONS[state.phase][event] ?? ALWAYS[event])?.(state, detail) ?? state;
}

const withPolicy = (state, policy) => ({ ...state, policy, value: policy.value });
const withModel = (state, model) =>
  withPolicy({ ...state, model, caption: NO_CAPTION, lag: null, delay: null }, model.policies[0]);

// A restarted server may offer other models. The user's choices stand as far as it still has them.
function connected(state, { models, limits }) {
  const next = { ...state, models, limits, offline: false };
  const model = models.find(({ name }) => name === state.model?.name);
  const policy = model?.policies.find(({ name }) => name === state.policy.name);
  return policy ? { ...next, model, policy } : withModel(next, model ?? models[0]);
}

// `update` is the server's answer to some input, with what the source knows of its own pace.
function translated(state, { finished, caption, signing = false, behind = false, delay, progress = null }) {
  const last = finished.at(-1);
  const shown = caption.committed || caption.tentative ? caption : last && { committed: last.text, tentative: "" };
  return {
    ...state,
    caption: shown ?? (state.source === "text" ? NO_CAPTION : { ...state.caption, tentative: "" }),
    lag: last?.lag ?? state.lag,
    delay: delay ?? state.delay,
    signing,
    behind,
    progress,
  };
}

const enter = (phase) => (state) => ({ ...state, phase });

const ACTIVE = {
  translated,
  fellBehind: (state) => (state.behind ? state : { ...state, behind: true }),
  ended: (state, notice = "") => ({ ...state, ...AT_REST, caption: { ...state.caption, tentative: "" }, notice }),
};

const ALWAYS = {
  connected,
  unanswered: (state) => ({ ...state, offline: true, behind: false, signing: false }),
  notify: (state, notice) => ({ ...state, notice }),
  choosePolicy: (state, name) => withPolicy(state, state.model.policies.find((policy) => policy.name === name)),
  chooseValue: (state, value) => ({ ...state, value }),
};

const TRANSITIONS = {
  connecting: { connected: (state, offer) => ({ ...connected(state, offer), phase: "ready" }) },
  ready: {
    chooseModel: (state, name) => withModel({ ...state, notice: "" }, state.models.find((model) => model.name === name)),
    start: (state, { source, file = state.file }) => ({ ...state, phase: "starting", source, file, caption: NO_CAPTION, notice: "" }),
  },
  starting: { ...ACTIVE, started: enter("running"), stop: enter("finishing") },
  running: { ...ACTIVE, pause: enter("paused"), stop: enter("finishing") },
  paused: { ...ACTIVE, pause: enter("running"), stop: enter("finishing") },
  finishing: ACTIVE,
};
