// Draws a state of machine.js. The transcript draws itself.

import { byId, element, setText } from "../common/dom.js";

const ANNOUNCED = 20; // pieces of text that stay in the screen readers' log
const READS = { signing: "Signing", speech: "Speech", text: "Text", glosses: "Glosses" };
const OFFLINE = "The server does not answer. Keep this page open: it goes on when the server is back.";
// How the page speaks of a model's input, unless that is typed.
export const MEDIA = {
  signing: {
    device: "camera",
    file: "video",
    accept: "video/*,.mkv,.avi,.mts,.mxf",
    lead: "Sign at the camera, or drop a video here.",
    advice: "Lower your hands and keep still to end a sentence.\nNo sound is used, and no video is kept.",
    inSentence: "Signing",
    between: "Waiting for signs",
  },
  speech: {
    device: "microphone",
    file: "recording",
    accept: "audio/*,video/*,.mkv,.avi,.mts,.mxf,.opus",
    lead: "Speak into the microphone, or drop a recording here.",
    advice: "A pause ends a sentence.\nNo sound is kept.",
    inSentence: "Speaking",
    between: "Listening",
  },
};
const BEHIND = {
  camera: "The machine is falling behind. Some pictures are skipped, and the transcript marks where.",
  microphone: "The machine is falling behind. It translates more at once, and skips only sound that has waited 30 seconds.",
  file: "The machine is falling behind. The file waits for it, and nothing is skipped.",
  text: "The machine is falling behind. It will get to all that you have typed.",
};

export function describeLag({ amount, unit }) {
  return unit === "ms" ? `${(amount / 1000).toFixed(1)} s` : `${amount.toFixed(1)} ${unit}`;
}

export function render(state, before) {
  Object.assign(document.body.dataset, { phase: state.phase, source: state.source ?? "", reads: state.model?.reads ?? "" });
  setText(byId("notice"), state.offline ? OFFLINE : state.notice);
  if (!state.model) return;
  byId("main").hidden = byId("model-row").hidden = false;
  if (state.model !== before.model) renderModel(state);
  if (state.policy !== before.policy) renderPolicy(state);
  if (state.speaks !== before.speaks) byId("speaks").checked = state.speaks;
  renderSource(state, before);
  renderCaption(state);
}

function renderModel({ models, model }) {
  const option = (value, text) => element("option", { value }, text);
  byId("model").replaceChildren(...models.map(({ name, reads }) => option(name, `${READS[reads]}: ${name}`)));
  byId("model").value = model.name;
  byId("policy").replaceChildren(...model.policies.map(({ name }) => option(name, name === "none" ? "none: whole sentences" : name)));
  const media = MEDIA[model.reads];
  [byId("media").hidden, byId("typing").hidden, byId("speaks-row").hidden] = [!media, Boolean(media), !model.hasVoice];
  if (media) {
    const texts = { lead: media.lead, advice: media.advice, device: `Start the ${media.device}`, choose: `Choose a ${media.file}` };
    for (const [id, text] of Object.entries(texts)) setText(byId(id), text);
    byId("file").accept = media.accept;
  }
  setText(byId("typed-label"), model.reads === "glosses" ? "Type the glosses of a sentence" : "Type a sentence");
}

function renderPolicy({ model, policy, value }) {
  byId("policy").value = policy.name;
  byId("value-row").hidden = !policy.label;
  setText(byId("value-label"), policy.label ?? "");
  Object.assign(byId("value"), { min: policy.least, max: policy.most, step: policy.whole ? 1 : "any", value: value ?? "" });
  const notes = [
    policy.label && "A lower number writes sooner, and errs more.",
    MEDIA[model.reads] && "A change holds from the next sentence.",
  ];
  setText(byId("policy-help"), [policy.summary, ...notes].filter(Boolean).join(" "));
}

function activity({ phase, source, inSentence, offline, model }) {
  const media = MEDIA[model.reads];
  if (phase === "ready" || offline || !media) return "";
  if (phase === "starting") return source === "file" ? `Opening the ${media.file}` : `Waiting for the ${source}`;
  return { paused: "Paused", finishing: "Finishing" }[phase] ?? (inSentence ? media.inSentence : media.between);
}

function renderSource(state, before) {
  const [isReady, focused] = [state.phase === "ready", document.activeElement];
  const isPlaying = state.source === "file" && ["running", "paused"].includes(state.phase);
  const shown = { invitation: isReady, device: isReady, choose: isReady, again: isReady && state.file };
  Object.assign(shown, { stop: !isReady, pause: isPlaying, skip: isPlaying, level: state.source === "microphone", progress: state.progress !== null });
  for (const [id, isShown] of Object.entries(shown)) byId(id).hidden = !isShown;
  const starter = before.source !== "file" ? "device" : before.phase === "starting" || !state.file ? "choose" : "again";
  if (focused?.hidden) byId(isReady ? starter : "stop").focus(); // or the keyboard would start again at the top
  byId("progress").value = state.progress ?? 0;
  setText(byId("pause"), state.phase === "paused" ? "Go on" : "Pause");
  setText(byId("activity"), activity(state));
  byId("activity").classList.toggle("in-sentence", state.inSentence && state.phase === "running");
}

function renderCaption({ caption, lag, delay, behind, source }) {
  setText(byId("committed"), caption.committed);
  setText(byId("gap"), caption.committed && caption.tentative.startsWith(" ") ? " " : ""); // it gets no underline
  setText(byId("tentative"), caption.tentative.trimStart());
  byId("tentative-label").hidden = !caption.tentative;
  byId("placeholder").hidden = Boolean(caption.committed || caption.tentative);
  setText(byId("lag"), lag ? describeLag(lag) : "–");
  setText(byId("delay"), delay === null ? "–" : `${(delay / 1000).toFixed(1)} s`);
  setText(byId("behind"), behind ? BEHIND[source] : "");
}

/** Tell screen readers of newly committed `text`. */
export function announce(text) {
  if (!text.trim()) return;
  const log = byId("announced");
  log.append(element("p", { dir: "auto" }, text.trim()));
  if (log.childElementCount > ANNOUNCED) log.firstElementChild.remove();
}
