// The middle of the page: one slide, or the query and a hit side by side at one magnification.

import {
  listedCards,
  searchBy,
  searchBySnapshot,
  selectedCard,
  setStated,
  stateResolution,
  stepHits,
} from "./actions.js";
import { $, button, same, show } from "./dom.js";
import { Drawing } from "./drawing.js";
import { Outlines } from "./outlines.js";
import { Pane } from "./pane.js";
import { state, update, watch } from "./state.js";

export const POWERS = [2.5, 5, 10, 20, 40];
const SIDES = ["left", "right"];
const HINTS = {
  rectangle: "Drag over the tissue. Esc cancels.",
  polygon: "Click around the tissue. Enter finishes, Backspace takes back a point, Esc cancels.",
};

const byId = (build) => Object.fromEntries(SIDES.map((side) => [side, build(side)]));
const panes = byId((side) => new Pane($(side), (centre, mpp) => update({ [side]: { ...state[side], centre }, mpp })));
export const drawings = SIDES.map((side) => new Drawing(panes[side].map, (shape) => searchBy(side, shape)));

const isShown = (now, side) =>
  side === "right" ? Boolean(now.right) : !now.right || Boolean(now.left && now.sideBySide);
/** The pane that the buttons act on. */
const activeSide = (now) => (now.right ? "right" : "left");

/** The slide that a pane can show. While another is being loaded, there is none. */
function slideOn(now, side) {
  const slide = now[`${side}Slide`].value;
  return slide?.slide_id === now[side]?.slide ? slide : null;
}

/** What the file states, what the user has, or what a search has found. */
function resolution(now, side) {
  const slide = slideOn(now, side);
  const places = [now[side]?.place, now.answer.value?.query_card?.place];
  const found = places.find((place) => place?.slide === slide?.slide_id && place?.mpp)?.mpp;
  return slide?.mpp ?? now.stated[slide?.slide_id]?.mpp ?? found ?? null;
}

export const magnify = (power) => update({ mpp: 10 / power });
export const zoom = (factor) => state.mpp && update({ mpp: Math.min(1024, Math.max(1 / 32, state.mpp / factor)) });
export const pan = (x, y) => panes[activeSide(state)].map.panBy([x, y], { animate: false });
export const pick = (tool) => update({ tool: state.tool === tool || $(tool).disabled ? null : tool });

$("powers").append(
  ...POWERS.map((power, key) => button(`${power}×`, () => magnify(power), { title: `Key ${key + 1}` })),
);
$("fit").onclick = () => update({ mpp: null, ...byId((side) => state[side] && { ...state[side], centre: null }) });
for (const tool of Object.keys(HINTS)) $(tool).onclick = () => pick(tool);
$("whole").onclick = () => searchBy(activeSide(state), {});
$("snapshot").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  searchBySnapshot(target.files[0]);
  target.value = "";
};
$("similar").onchange = ({ target }) => update({ map: target.checked });
$("beside").onchange = ({ target }) => update({ sideBySide: target.checked });
$("previous").onclick = () => stepHits(-1);
$("next").onclick = () => stepHits(1);
$("close-hit").onclick = () => update({ right: null });

/** Bring both panes to their places. The first that is shown sets the magnification, if none is chosen. */
function place() {
  for (const side of SIDES) $(side).hidden = !isShown(state, side);
  const shown = SIDES.filter((side) => isShown(state, side));
  const ready = shown.filter((side) => slideOn(state, side) && slideOn(state, side).state !== "failed");
  const isAwaited = (side) => state[side] && !slideOn(state, side) && !state[`${side}Slide`].error;
  if (!ready.length || (!state.mpp && isAwaited(shown[0]))) return;
  const mpp = state.mpp ?? panes[ready[0]].fitting(state[ready[0]].box, resolution(state, ready[0]));
  for (const side of ready) panes[side].look(state[side], mpp, resolution(state, side));
  if (!state.mpp) update({ mpp });
}

for (const side of SIDES) {
  const [pane, outlines] = [panes[side], new Outlines(panes[side].map)];
  watch(
    (now) => [slideOn(now, side), now[`${side}Slide`].error, Boolean(now[side]), Boolean(now.server)],
    (slide, error, isChosen, isConnected) => {
      const waiting = isConnected ? "Opening…" : "Slides are hidden until the server answers.";
      const choose = "Choose a slide on the left, or bring one of your own under New cases.";
      pane.open(slide, error ? `Cannot open this slide: ${error.message}` : isChosen ? waiting : choose);
    },
  );
  watch(
    (now) => [slideOn(now, side)?.slide_id, now.query, now.answer.value, now.panel, now.kept.value, now[side]?.place],
    (slide, query, answer, panel) => {
      const cards = listedCards(state).map((card, place) => ({ ...card, rank: place + 1 }));
      const asked =
        panel === "review"
          ? cards.find((card) => same(card.query?.place, state[side]?.place))?.query
          : answer?.query_card;
      const isPart = asked?.place.box || asked?.place.polygon || asked?.place.snapshot;
      outlines.show({
        drawn: panel === "hits" && query?.slide === slide ? query : null,
        searched: isPart && !asked.fault && asked.place.slide === slide ? asked.frame : null,
        selected: cards.find((card) => same(card.place, state[side]?.place)),
        hits: cards.filter((card) => card.place.slide === slide && !card.fault),
      });
    },
  );
  watch(
    (now) => [
      now[`${side}Map`].value,
      now[`${side}Map`].error,
      now.concept.value?.name,
      now.map && slideOn(now, side)?.state === "outside",
    ],
    (similarity, error, concept, isOutside) => {
      pane.overlay(similarity, concept ?? "Like the query");
      show(
        pane.part("no-map"),
        error ? `No map: ${error.message}` : isOutside ? "Only the archive's slides have maps" : "",
      );
    },
  );
  // A snapshot's resolution is found after it is shown. It keeps its size on the screen.
  let known = {};
  watch(
    (now) => [slideOn(now, side), resolution(now, side)],
    (slide, mpp) => {
      if (!slide) return;
      if (side === "left" && !state.right && state.mpp && known.slide === slide.slide_id && known.mpp !== mpp) {
        update({ mpp: (state.mpp * (mpp ?? 1)) / (known.mpp ?? 1) });
      }
      known = { slide: slide.slide_id, mpp };
    },
  );
  new ResizeObserver(place).observe(pane.part("map"));
}

watch(
  (now) => [
    now.mpp,
    now.sideBySide,
    ...SIDES.flatMap((side) => [now[side], now[`${side}Slide`], resolution(now, side)]),
  ],
  place,
);

watch(
  (now) => [now.tool, slideOn(now, activeSide(now))],
  (tool, slide) => {
    const canSearch = Boolean(slide?.tiles || slide?.state === "outside");
    for (const id of ["rectangle", "polygon", "whole"]) $(id).disabled = !canSearch;
    for (const id of Object.keys(HINTS)) $(id).ariaPressed = id === tool;
  },
);

watch(
  ({ tool }) => [tool],
  (tool) => {
    show($("drawing-hint"), HINTS[tool]);
    for (const drawing of drawings) drawing.use(tool);
  },
);

watch(
  (now) => [now.mpp, resolution(now, activeSide(now))],
  (mpp, known) => {
    for (const [place, power] of POWERS.entries()) {
      Object.assign($("powers").children[place], {
        disabled: !known,
        ariaPressed: Boolean(known) && Math.abs(mpp * power - 10) < 0.05,
      });
    }
  },
);

watch(
  (now) => [
    now.map,
    Boolean(now.query),
    now.sideBySide,
    Boolean(now.right),
    listedCards(now).length,
    listedCards(now).indexOf(selectedCard(now)),
  ],
  (map, hasQuery, sideBySide, isComparing, count, place) => {
    Object.assign($("similar"), { checked: map, disabled: !hasQuery });
    $("beside").checked = sideBySide;
    $("comparing").hidden = !isComparing;
    $("position").textContent = place < 0 ? "" : `Hit ${place + 1} of ${count}`;
    $("previous").disabled = place < 1;
    $("next").disabled = place + 1 >= count;
  },
);

// What only the user can say of a slide from outside.
$("patient").onchange = ({ target }) => setStated(state.left.slide, { patient: target.value.trim() || null });
$("resolution").onclick = () => stateResolution(state.left.slide);
watch(
  (now) => [slideOn(now, "left"), now.stated, resolution(now, "left")],
  (slide, stated, mpp) => {
    $("new-case").hidden = slide?.state !== "outside";
    $("patient").value = stated[slide?.slide_id]?.patient ?? "";
    $("resolution").hidden = Boolean(slide?.mpp);
    $("resolution").textContent = mpp ? `${+mpp.toPrecision(3)} µm/px. Change…` : "Give its resolution…";
  },
);
