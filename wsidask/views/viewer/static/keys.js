// The keyboard. `page.html` lists the keys for users.

import { mark, selectedCard, stepHits } from "./actions.js";
import { $ } from "./dom.js";
import { keep } from "./review.js";
import { drawings, magnify, POWERS, pan, pick, zoom } from "./stage.js";
import { state, update } from "./state.js";

const PAN_PX = 120;

function onHit(act) {
  const card = state.panel === "hits" && selectedCard(state);
  if (card) act(card);
}

const undo = () => drawings.map((drawing) => drawing.undo());
const WHILE_DRAWING = {
  enter: () => drawings.map((drawing) => drawing.close()),
  backspace: undo,
  delete: undo,
  "ctrl z": undo,
};
const ALWAYS = {
  arrowright: () => stepHits(1),
  arrowleft: () => stepHits(-1),
  "shift arrowright": () => pan(PAN_PX, 0),
  "shift arrowleft": () => pan(-PAN_PX, 0),
  "shift arrowdown": () => pan(0, PAN_PX),
  "shift arrowup": () => pan(0, -PAN_PX),
  "+": () => zoom(2),
  "=": () => zoom(2),
  "-": () => zoom(1 / 2),
  l: () => onHit((card) => mark(card, true)),
  u: () => onHit((card) => mark(card, false)),
  k: () => onHit(keep),
  r: () => pick("rectangle"),
  p: () => pick("polygon"),
  "?": () => $("keys").showModal(),
  ...Object.fromEntries(POWERS.map((power, place) => [place + 1, () => magnify(power)])),
};

$("help").onclick = ALWAYS["?"];
document.addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]") || event.altKey) return;
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (event.key === "Escape" && (state.tool || !isTyping)) return update(state.tool ? { tool: null } : { right: null });
  if (isTyping) return;
  const modifier =
    event.ctrlKey || event.metaKey ? "ctrl " : event.shiftKey && event.key.startsWith("Arrow") ? "shift " : "";
  const key = modifier + event.key.toLowerCase();
  const act = (state.tool && WHILE_DRAWING[key]) || ALWAYS[key];
  if (!act) return;
  event.preventDefault();
  act();
});
