// What a user can do. Each action changes the state, and the page follows.

import { narrowing, withSearch } from "./data.js";
import { prompt, same, sentence } from "./dom.js";
import { poll, reload } from "./loading.js";
import { download, post, upload } from "./server.js";
import { state, step, update } from "./state.js";

/** An action that waits for the server. The page says that it is at work, and says so if it fails. */
export const task =
  (doing, work) =>
  async (...values) => {
    update({ task: doing, fault: "", notice: "" });
    try {
      await work(...values);
    } catch (error) {
      update({ fault: `${doing} failed. ${sentence(error.message)}.` });
    }
    update({ task: "" });
  };

/** The cards that the right-hand panel lists: the hits, or the review's. */
export const listedCards = ({ panel, answer, kept }) =>
  (panel === "review" ? kept.value?.items : answer.value?.cards) ?? [];

export const selectedCard = (now) => listedCards(now).find(({ place }) => same(place, now.right?.place));

/** A kept place whose slide has been replaced is never opened on what is now in its stead. */
const view = ({ place, frame, fault }) => (fault ? null : { slide: place.slide, box: frame.box, place });

export function openSlide(slide) {
  step({ left: { slide }, right: null, mpp: null, tool: null });
}

export function openQuery(card) {
  step({ left: view(card), right: null, mpp: null });
}

/** Show a hit beside its query. From one hit to the next, the magnification and the query's view stay. */
export function openHit(card) {
  const query = state.panel === "review" ? card.query : state.answer.value?.query_card;
  const left = query ? view(query) : null;
  const stays = state.right && same(state.left?.place, left?.place);
  (stays ? update : step)({ right: view(card), tool: null, notice: "", ...(stays || { left, mpp: null }) });
}

export function stepHits(by) {
  const cards = listedCards(state).filter(({ fault }) => !fault);
  const place = cards.indexOf(selectedCard(state));
  const card = cards[place < 0 ? 0 : place + by];
  if (card) openHit(card);
}

/** Search by a part of the slide on one side, which becomes the main one. */
export async function searchBy(side, shape) {
  const { slide, centre } = state[side];
  update({ tool: null });
  if (!state[`${side}Slide`].value.mpp && !state.stated[slide]?.mpp && !(await stateResolution(slide))) return;
  step({ query: { slide, ...shape }, marks: [], panel: "hits", left: { slide, centre }, right: null });
}

export function searchAgain() {
  update({ search: null });
  reload("answer");
}

export function setStated(slide, facts) {
  update({ stated: { ...state.stated, [slide]: { ...state.stated[slide], ...facts } } });
}

export async function stateResolution(slide) {
  const given = await prompt("What is this file's resolution?", {
    label: "µm per pixel: 0.25 is 40×, 0.5 is 20×, 1 is 10× ",
    action: "Use it",
    value: state.stated[slide]?.mpp ?? "",
    ...{ type: "number", min: 0.01, max: 1000, step: "any" },
  });
  if (given) setStated(slide, { mpp: Number(given) });
  return given;
}

async function send(file, limit) {
  if (file.size > limit) throw new Error(`the file is larger than ${(limit / 2 ** 20).toLocaleString()} MiB`);
  const { slide_id } = await upload(file, (share) => update({ task: `Uploading, ${Math.floor(100 * share)}%` }));
  update({ uploads: state.uploads + 1 });
  return slide_id;
}

export const uploadSlide = task("Uploading", async (file) => {
  const slide = await send(file, state.archive.value.limits.slide_bytes);
  update({ tab: "outside" });
  openSlide(slide);
});

export const searchBySnapshot = task("Uploading", async (file) => {
  const slide = await send(file, state.archive.value.limits.upload_bytes);
  step({ query: { slide, snapshot: true }, marks: [], panel: "hits", left: { slide }, right: null, mpp: null });
});

export const discardUpload = task("Deleting", async ({ slide_id: slide, name }) => {
  if ((await prompt(`Delete ${name}? Reviews that show it will lose it.`, { action: "Delete" })) === null) return;
  await post("upload/delete", { slide });
  update({ uploads: state.uploads + 1, ...(state.left?.slide === slide && { left: null }) });
  if (state.query?.slide === slide) update({ query: null });
});

/** Mark a hit as like or unlike what is sought. The same mark again takes it off. */
export function mark({ place }, like) {
  const others = state.marks.filter((other) => !same(other.place, place));
  const isOn = state.marks.some((other) => same(other, { place, like }));
  update({ marks: isOn ? others : [...others, { place, like }] });
}

function markedPlaces() {
  const places = (like) => state.marks.filter((other) => other.like === like).map(({ place }) => place);
  return { like: places(true), unlike: places(false) };
}

/** Search again with the marks. A concept takes them in for good. */
export const applyMarks = task("Learning", async () => {
  const { concept } = state.query;
  if (!concept) return step({ query: { ...state.query, ...markedPlaces() }, right: null });
  await post("concept/teach", { concept, ...markedPlaces() });
  step({ marks: [], right: null });
  searchAgain();
  await poll();
});

export const saveConcept = task("Saving the concept", async () => {
  const { query_card, tile_mpp } = state.answer.value;
  const { like, unlike } = markedPlaces();
  const name = await prompt("Save the query and the marks as a concept", { label: "Name ", action: "Save" });
  if (!name) return;
  const { id } = await post("concept/teach", { name, tile_mpp, like: [query_card.place, ...like], unlike });
  openConcept(id);
  await poll();
});

export function openConcept(concept, suggest = false) {
  const marks = state.query?.concept === concept ? state.marks : [];
  step({ query: { concept, suggest }, marks, panel: "hits", right: null });
}

export const saveTable = task("Saving the table", async (by) => {
  update({ notice: await download("concept/table", { concept: state.query.concept, by, ...narrowing(state) }) });
});
export const saveConceptFile = task("Saving", () => download("concept/file", { concept: state.query.concept }));
export const saveReport = task("Saving the report", () => withSearch((search) => download("report", { search })));
export const saveGeojson = task("Saving", (slide) => withSearch((search) => download("geojson", { search, slide })));
