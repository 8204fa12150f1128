// The live page. It holds the one state of machine.js, and joins it to the document and to the sources.

import { byId } from "../common/dom.js";
import { camera } from "./camera.js";
import { runDevice } from "./device.js";
import { initialState, transition } from "./machine.js";
import { recall, remember } from "./memory.js";
import { microphone } from "./microphone.js";
import { Lost, Refused, closeStreamsWithPage, connect } from "./network.js";
import { runRecording } from "./recording.js";
import { MEDIA, render } from "./render.js";
import { Run } from "./run.js";
import { Take, openTranscript, typedTake } from "./transcript.js";
import { listenToTyping, runTyping } from "./typing.js";
import { hush, maySound } from "./voice.js";

const DEVICES = { camera, microphone };

let state = initialState;
let current = null; // the Run that has the screen, or last had it
let latest = null; // the last Run to be launched: a file leaves another the screen until it has proved to be readable
let hurries = false;

function dispatch(event, detail) {
  const before = state;
  state = transition(state, event, detail);
  if (state === before) return;
  render(state, before);
  if (state.choices !== before.choices) remember("choices", state.choices);
  if (before.speaks && !state.speaks) hush();
  if (state.phase === "finishing" && state.offline) current.giveUp(); // Stop does not wait for the network
}

const notify = (message) => dispatch("notify", message);
const page = { state: () => state, current: () => current, hurries: () => hurries, dispatch, takeOver };

/** Give `run` the screen, once any other source has had its last words. */
async function takeOver(run) {
  while (current !== run && state.phase !== "ready") await stopCurrent();
  if (current === run || run.signal.aborted) return;
  [current, hurries] = [run, false];
  if (run.source !== "text") hush();
  run.take.begin();
  dispatch("start", run.source);
  if (!maySound() && (state.speaks || state.model.reads === "speech")) notify("Click on the page to hear its sound.");
}

/** Run a source to its end, by calling `work` with its Run. `ifSilent` is what to say if it gives no sentence. */
function launch(source, take, work, ifSilent = "") {
  if (latest !== current) latest.giveUp();
  const run = (latest = new Run(page, source, take));
  if (state.phase === "ready") takeOver(run);
  function onEnd() {
    run.dispatch("ended", run.hasWritten || run.signal.aborted ? "" : ifSilent);
    if (!run.signal.aborted) startTyping(); // more may have been typed in the meantime
  }
  function onError(error) {
    if (error instanceof Lost) return onEnd();
    dispatch(run === current ? "ended" : "notify", error.message);
    if (!(error instanceof Refused)) throw error;
  }
  run.done = work(run).then(onEnd, onError);
}

async function stopCurrent() {
  current?.stop();
  await current?.done;
}

/** Stop the source that runs, if any, and wait for its last words. */
function stop() {
  if (latest !== current) latest.giveUp();
  return stopCurrent();
}

function startDevice() {
  if (state.phase !== "ready") return;
  const [name, time] = [MEDIA[state.model.reads].device, new Date().toTimeString().slice(0, 5)];
  const take = new Take({ title: `${name[0].toUpperCase()}${name.slice(1)}, ${time}`, stem: `${name}-${time.replace(":", "")}` });
  launch(name, take, (run) => runDevice(run, DEVICES[name](state.model)));
}

function startFile(file) {
  const reads = state.model?.reads;
  if (!MEDIA[reads]) return notify("This model reads typed text, and no recording.");
  const take = new Take({ title: file.name, stem: file.name.replace(/\.\w+$/, "") });
  launch("file", take, (run) => runRecording(run, file), `No ${reads} was found in ${file.name}.`);
}

function startTyping() {
  if (state.phase !== "ready" || !byId("typed").value || MEDIA[state.model.reads]) return;
  launch("text", typedTake(state.model.name), runTyping);
}

function listenToSettings() {
  byId("model").addEventListener("change", async ({ target: { value } }) => {
    await stop();
    dispatch("chooseModel", value);
    startTyping();
  });
  byId("speaks").addEventListener("input", ({ target }) => dispatch("chooseSpeaks", target.checked));
  byId("policy").addEventListener("change", ({ target }) => dispatch("choosePolicy", target.value));
  byId("value").addEventListener("input", ({ target }) => target.validity.valid && dispatch("chooseValue", target.valueAsNumber));
  byId("value").addEventListener("change", ({ target }) => target.reportValidity());
  byId("value").addEventListener("blur", ({ target }) => (target.value = state.value)); // the box shows what is in force
  byId("settings").addEventListener("submit", (event) => event.preventDefault());
}

function listenToFiles() {
  byId("choose").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", ({ target }) => {
    if (target.files.length) startFile(target.files[0]);
    target.value = ""; // or the same file could not be chosen twice
  });
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", kind === "dragover");
      if (kind !== "drop") return;
      if (event.dataTransfer.files.length === 1) startFile(event.dataTransfer.files[0]);
      else notify("Drop one file at a time.");
    });
  }
}

function listenToButtons() {
  byId("device").addEventListener("click", startDevice);
  byId("again").addEventListener("click", () => startFile(state.file));
  byId("stop").addEventListener("click", stop);
  byId("pause").addEventListener("click", () => dispatch("pause"));
  byId("skip").addEventListener("click", () => {
    hurries = true;
    hush();
    if (state.phase === "paused") dispatch("pause");
  });
}

/** Bring the page to life, as it was before any reload. common/start.js calls this. */
export async function start() {
  state = { ...state, choices: recall("choices", {}) };
  // A message is about the user's last step, and goes with the next. It comes back if its cause is still there.
  for (const kind of ["click", "input", "drop"]) document.addEventListener(kind, () => notify(""), { capture: true });
  openTranscript(dispatch);
  closeStreamsWithPage();
  listenToButtons();
  listenToSettings();
  listenToFiles();
  listenToTyping(startTyping, () => state.model.reads === "text");
  await connect(dispatch).then(startTyping, (error) => notify(error.message));
}
