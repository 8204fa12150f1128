// Draws a state of machine.js. The transcript draws itself.

import { byId, element, setText } from "../common/dom.js";

const ANNOUNCED = 20; // pieces of text that stay in the screen readers' log
const READS = { signing: "Signing", text: "Text", glosses: "Glosses" };
const OFFLINE = "The server does not answer. Keep this page open: it goes on when the server is back.";
const BEHIND = {
  camera: "The machine is falling behind. Some pictures are skipped, and the transcript marks where.",
  file: "The machine is falling behind. The video waits for it, and nothing is skipped.",
  text: "The machine is falling behind. It will get to all that you have typed.",
};

export function describeLag({ amount, unit }) {
  return unit === "ms" ? `${(amount / 1000).toFixed(1)} s` : `${amount.toFixed(1)} ${unit}`;
}

export function render(state, before) {
  Object.assign(document.body.dataset, { phase: state.phase, source: state.source ?? "" });
  setText(byId("notice"), state.offline ? OFFLINE : state.notice);
  if (!state.model) return;
  byId("main").hidden = byId("model-row").hidden = false;
  if (state.model !== before.model) renderModel(state);
  if (state.policy !== before.policy) renderPolicy(state);
  renderSource(state, before);
  renderCaption(state);
}

function renderModel({ models, model }) {
  const option = (value, text) => element("option", { value }, text);
  byId("model").replaceChildren(...models.map(({ name, reads }) => option(name, `${READS[reads]}: ${name}`)));
  byId("model").value = model.name;
  byId("policy").replaceChildren(...model.policies.map(({ name }) => option(name, name === "none" ? "none: whole sentences" : name)));
  byId("signing").hidden = model.reads !== "signing";
  byId("typing").hidden = model.reads === "signing";
  setText(byId("typed-label"), model.reads === "glosses" ? "Type the glosses of a sentence" : "Type a sentence");
}

function renderPolicy({ model, policy, value }) {
  byId("policy").value = policy.name;
  byId("value-row").hidden = !policy.label;
  setText(byId("value-label"), policy.label ?? "");
  Object.assign(byId("value"), { min: policy.least, max: policy.most, step: policy.whole ? 1 : "any", value: value ?? "" });
  const notes = [
    policy.label && "A lower number writes sooner, and errs more.",
    model.reads === "signing" && "A change holds from the next sentence.",
  ];
  setText(byId("policy-help"), [policy.summary, ...notes].filter(Boolean).join(" "));
}

function activity({ phase, source, signing, offline }) {
  if (phase === "ready" || offline) return "";
  if (phase === "starting") return source === "camera" ? "Waiting for the camera" : "Opening the video";
  return { paused: "Paused", finishing: "Finishing" }[phase] ?? (signing ? "Signing" : "Waiting for signs");
}

function renderSource(state, before) {
  const [isReady, focused] = [state.phase === "ready", document.activeElement];
  const isPlaying = state.source === "file" && ["running", "paused"].includes(state.phase);
  const shown = { invitation: isReady, camera: isReady, choose: isReady, again: isReady && state.file };
  Object.assign(shown, { stop: !isReady, pause: isPlaying, skip: isPlaying, progress: state.progress !== null });
  for (const [id, isShown] of Object.entries(shown)) byId(id).hidden = !isShown;
  const starter = before.source === "camera" ? "camera" : before.phase === "starting" || !state.file ? "choose" : "again";
  if (focused?.hidden) byId(isReady ? starter : "stop").focus(); // or the keyboard would start again at the top
  byId("progress").value = state.progress ?? 0;
  setText(byId("pause"), state.phase === "paused" ? "Go on" : "Pause");
  setText(byId("activity"), activity(state));
  byId("activity").classList.toggle("signing", state.signing && state.phase === "running");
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
