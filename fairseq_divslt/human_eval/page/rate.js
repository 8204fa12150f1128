// The rating page. A campaign's text only ever goes into text nodes.

const RETRY_MS = 2000;
const TIMEOUT_MS = 20000;
const POLL_MS = 15000;
const ROLES = { source: "Source", reference: "Reference", target: "Translation" };
const REST = {
  waiting: "Nothing needs you just now. More items may come as the others rate: leave this page open, or come back later.",
  done: "You have finished, and all your ratings are saved. Thank you.",
};

const byId = (id) => document.getElementById(id);
const fieldsets = () => [...byId("questions").children];
const players = () => [...document.querySelectorAll("audio, video")];

let protocol;
let view; // the server's last answer
let correcting = false;
let explained = false; // whether a practice item's answer is on show
let busy = false;
let active = 0; // the question that a digit answers
let poll;
const played = new Set(); // of addresses

const shownItem = () => (correcting ? view.last : view.item);
const unplayed = () => (correcting ? [] : players().filter((player) => !played.has(player.src)));

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function notify(text) {
  byId("notice").textContent = text;
}

// Tries until the server answers. It stores a rating once, however often that is sent.
async function ask(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  for (;;) {
    try {
      const response = await fetch(path, { ...options, signal: AbortSignal.timeout?.(TIMEOUT_MS) });
      if (response.ok) return { answer: await response.json() };
      if (response.status < 500) return { refusal: await response.text() };
    } catch {
      // The network or the server is down.
    }
    notify(`${body?.scores ? "Not saved yet: the" : "The"} server does not answer. Keep this page open, and it will go on trying.`);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function advance(path, body) {
  clearTimeout(poll);
  busy = byId("save").disabled = byId("back").disabled = true;
  const { answer, refusal } = await ask(path, body);
  view = answer ?? (await ask("next", {})).answer ?? view;
  busy = byId("save").disabled = byId("back").disabled = correcting = false;
  if (view) render();
  notify(refusal ?? "");
}

function render() {
  const item = shownItem();
  const practice = view.stage === "practice";
  explained = false;
  clearTimeout(poll);
  // Also when done: another rater's correction can start a disagreement.
  if (!item) poll = setTimeout(() => advance("next", {}), POLL_MS);
  byId("progress").textContent = practice
    ? `Practice ${view.number} of ${view.total}`
    : correcting ? "Correcting your last rating" : `${view.rated} saved`;
  byId("rest").textContent = REST[view.stage] ?? "";
  byId("rest").hidden = Boolean(item);
  byId("form").hidden = byId("save").hidden = byId("keys").hidden = !item;
  byId("feedback").hidden = true;
  byId("save").textContent = practice ? "Check" : "Save";
  byId("back").textContent = correcting ? "Keep it as it was" : "Correct last rating";
  byId("back").hidden = !view.last;
  byId("panels").replaceChildren(...(item ? columns(item) : []));
  byId("questions").replaceChildren(...(item ? protocol.questions.map((q, i) => question(q, item.scores?.[i])) : []));
  activate(0);
  lockQuestions();
  notify("");
  byId("panels").focus({ preventScroll: true });
  window.scrollTo(0, 0);
}

function columns(item) {
  const [beside, targets] = [[], []];
  const several = item.panels.filter(({ role }) => role === "target").length > 1;
  item.panels.forEach((panel, position) => {
    const column = panel.role === "target" ? targets : beside;
    const number = several && column === targets ? ` ${targets.length + 1}` : "";
    const heading = item.panels.length > 1 ? ROLES[panel.role] + number : "Recording";
    const content = panel.kind === "text"
      ? [element("p", { lang: panel.lang, dir: panel.dir }, panel.text)]
      : recording(panel.kind, `media/${item.ticket}/${position}`, heading);
    column.push(element("section", { className: "panel" }, element("h2", {}, heading), ...content));
  });
  return [beside, targets].filter((column) => column.length).map((column) => element("div", {}, ...column));
}

function recording(kind, src, ariaLabel) {
  const player = element(kind, { src, ariaLabel, controls: true, preload: "auto", playsInline: true });
  const status = element("small", {}, "Play this to the end before you rate.");
  const markPlayed = () => Object.assign(status, { className: "played", textContent: "Played" });
  player.setAttribute("controlslist", "nodownload noplaybackrate");
  if (correcting || played.has(player.src)) markPlayed();
  player.onplay = () => players().forEach((other) => other === player || other.pause());
  player.onended = () => {
    let seconds = 0;
    for (let i = 0; i < player.played.length; i++) seconds += player.played.end(i) - player.played.start(i);
    if (seconds >= 0.9 * player.duration) {
      played.add(player.src);
      markPlayed();
      notify("");
      lockQuestions();
    } else if (!played.has(player.src) && !correcting) {
      status.textContent = "Part of it was skipped. Play all of it before you rate.";
    }
  };
  player.onerror = () => {
    status.textContent = "This did not load. Trying again…";
    setTimeout(() => player.isConnected && player.load(), RETRY_MS);
  };
  player.onloadeddata = () => {
    if (correcting || played.has(player.src)) markPlayed();
    else status.textContent = "Play this to the end before you rate.";
  };
  return [player, status];
}

function question({ name, prompt, labels }, chosen) {
  const choices = protocol.scale.map((value, i) => {
    const radio = element("input", { type: "radio", name, value, checked: value === chosen });
    return element("label", {}, radio, element("b", {}, value), element("span", {}, labels[i]));
  });
  const fieldset = element("fieldset", {}, element("legend", {}, prompt), ...choices);
  fieldset.addEventListener("focusin", () => activate(fieldsets().indexOf(fieldset)));
  return fieldset;
}

function activate(index) {
  active = index;
  fieldsets().forEach((fieldset, i) => fieldset.classList.toggle("active", i === index));
}

function lockQuestions() {
  for (const fieldset of fieldsets()) {
    fieldset.classList.toggle("locked", unplayed().length > 0);
    fieldset.disabled = explained || unplayed().length > 0;
  }
}

function readyToRate() {
  if (unplayed().length) notify("Play each recording to its end first.");
  return !unplayed().length;
}

function choose(score) {
  const radio = fieldsets()[active].querySelector(`input[value="${score}"]`);
  if (!radio || explained || !readyToRate()) return;
  radio.checked = true;
  radio.scrollIntoView({ block: "nearest" });
  byId("panels").focus({ preventScroll: true });
  notify("");
  activate((active + 1) % fieldsets().length);
}

function save() {
  if (busy || !readyToRate()) return;
  const chosen = fieldsets().map((fieldset) => fieldset.querySelector(":checked"));
  if (chosen.includes(null)) {
    activate(chosen.indexOf(null));
    fieldsets()[active].scrollIntoView({ block: "nearest" });
    notify(chosen.length > 1 ? "Choose a score for each question." : "Choose a score first.");
    return;
  }
  const scores = chosen.map((radio) => Number(radio.value));
  if (view.stage === "practice" && !explained) explain(scores);
  else advance("rate", { ticket: shownItem().ticket, scores });
}

function explain(scores) {
  const { answers, reason } = view.item;
  explained = true;
  fieldsets().forEach((fieldset, i) => fieldset.querySelector(`input[value="${answers[i]}"]`).parentNode.classList.add("right"));
  const verdict = String(scores) === String(answers) ? "Right" : `You chose ${scores.join(", ")}. Expected`;
  byId("feedback").replaceChildren(element("b", {}, `${verdict}: ${answers.join(", ")}. `), reason);
  byId("feedback").hidden = false;
  byId("feedback").scrollIntoView({ block: "nearest" });
  byId("save").textContent = "Continue";
  byId("save").focus({ preventScroll: true });
  lockQuestions();
  notify("");
}

function toggleCorrection() {
  if (busy || !view?.last) return;
  correcting = !correcting;
  render();
}

// Pauses what is playing, or else plays the first unplayed recording. When all are played, it takes them in turn.
let lastPlayed;
function playOrPause() {
  const all = players();
  const playing = all.find((player) => !player.paused);
  if (playing) return playing.pause();
  const halfway = all.includes(lastPlayed) && !lastPlayed.ended ? lastPlayed : undefined;
  lastPlayed = halfway ?? unplayed()[0] ?? all[(all.indexOf(lastPlayed) + 1) % all.length];
  lastPlayed?.play().catch(() => {}); // the player shows its own failure
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || busy || !view) return;
  // A key's place stands in for its character on Arabic, Cyrillic or French keyboards.
  const key = /^[a-z\d]$/i.test(event.key) ? event.key.toLowerCase() : /^(?:Key|Digit)(.)$/.exec(event.code)?.[1].toLowerCase();
  let action;
  if (key === "b") action = toggleCorrection;
  else if (!shownItem()) return;
  else if (event.key === "Enter" && event.target !== byId("back")) action = save;
  else if (key === "p") action = playOrPause;
  else if (/\d/.test(key)) action = () => choose(key);
  else return;
  event.preventDefault();
  if (!event.repeat) action();
});
byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  save();
});
byId("back").addEventListener("click", toggleCorrection);
window.addEventListener("beforeunload", (event) => busy && view?.item && event.preventDefault());

const { answer, refusal } = await ask("protocol");
if (answer) {
  protocol = answer;
  document.title = byId("title").textContent = protocol.title;
  byId("instructions").append(...protocol.instructions.map((text) => element("li", {}, text)));
  byId("digits").textContent = `${protocol.scale[0]}–${protocol.scale.at(-1)}`;
  await advance("next", {});
} else {
  notify(refusal);
}
