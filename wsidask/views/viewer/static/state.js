// The one owner of the page's state. Other modules read `state`, change it by `update` or `step`,
// and draw from it in `watch`. Values are replaced, never altered.

import { same } from "./dom.js";

/** What the user has chosen. The browser's history holds a copy, so Back, Forward and a reload restore it. */
const CHOSEN = {
  left: null, // The place in the main pane: {slide, box, centre}. Without a centre, the box is brought into view.
  right: null, // The hit in the second pane, likewise, with its `place`.
  mpp: null, // Microns to a pixel of the screen, in both panes. Null fits the left place.
  sideBySide: true,
  map: false,
  query: null, // The body of a search: a place with the marks that refine it, or a concept.
  search: null, // {request, name}: the name under which the server keeps the answer to a request.
  marks: [], // {place, like}
  options: { k: 20, per_slide: 3, include_own: false, tile_mpp: null, rerank: false },
  filter: { q: "", where: [], narrow: false },
  caseWords: "", // What the list of new cases is searched for.
  stated: {}, // For each outside slide, the `mpp` and `patient` that the user gave.
  tab: "archive",
  panel: "hits",
  review: null, // The id of the review that hits are kept in.
};

/** What lasts only as long as the page. `loading.js` adds what comes from the server. */
const PASSING = {
  server: null,
  outage: "",
  shown: 50,
  uploads: 0,
  drafts: {},
  tool: null,
  task: "",
  fault: "",
  notice: "",
};

export let state = { ...CHOSEN, ...PASSING };

const watchers = [];
let isDue = false;

/** Change the state within the present step of the browser's history. */
export const update = (changes) => change("replaceState", changes);

/** Change the state as a step that Back undoes. */
export const step = (changes) => change("pushState", { fault: "", notice: "", ...changes });

/** Call `draw` with the values that `select` takes from the state, whenever one of them has changed. */
export function watch(select, draw) {
  watchers.push({ select, draw, values: null });
}

/** Take up the step that the browser is at. An address that was typed or sent names a slide or a review. */
export function resume() {
  const typed = new URLSearchParams(location.hash.replace(/[+&]/g, encodeURIComponent).replace("#", "text="));
  const text = typed.get("text");
  const review = /^review=(\w+)$/.exec(text)?.[1];
  const named = review ? { review, panel: "review" } : text && { left: { slide: text }, right: null, mpp: null };
  const changes = Object.entries(history.state ?? named ?? {}).filter(([name, value]) => !same(value, state[name]));
  const restored = Object.fromEntries(changes);
  update({ ...restored, review: restored.review ?? state.review }); // Back does not close the review.
  record("replaceState");
}

/** A slide that has been removed leaves the address too. */
const isGone = () => state.leftSlide?.error?.status === 404;

function change(how, changes) {
  const wasGone = isGone();
  state = { ...state, ...changes };
  if (Object.keys(changes).some((name) => name in CHOSEN) || wasGone !== isGone()) record(how);
  if (!isDue) queueMicrotask(notify);
  isDue = true;
}

function record(how) {
  const chosen = Object.fromEntries(Object.keys(CHOSEN).map((name) => [name, state[name]]));
  const slide = state.left && !isGone() ? `#${encodeURIComponent(state.left.slide)}` : "";
  const hash = state.panel === "review" && state.review ? `#review=${state.review}` : slide;
  history[how](chosen, "", document.baseURI + hash); // Without the token.
}

function notify() {
  isDue = false;
  for (const watcher of watchers) {
    const values = watcher.select(state);
    if (watcher.values?.every((value, place) => value === values[place])) continue;
    watcher.values = values;
    try {
      watcher.draw(...values);
    } catch (error) {
      reportError(error); // One part's fault must not leave the others showing what is out of date.
    }
  }
}
