// Joins the list, the slide and the results, and follows the archive as it changes.

import { $, address, json, show, turns } from "./common.js";
import { Library } from "./library.js";
import * as results from "./results.js";
import { Stage } from "./stage.js";
import { amend, resume, state, step } from "./trail.js";

const FOLLOW_MS = 1000;

let archive, answer;
const snapshots = new Map(); // The browser's history cannot keep a file, so it keeps a key to this.
const [openTurn, searchTurn] = [turns(), turns()];
const stage = new Stage(searchRegion, (slide, view) => slide === state.slide && amend({ view }));
const library = new Library(visit, () => ($("narrow").checked ? again() : amend({ settings: settings() })));

function settings() {
  const options = { k: +$("k").value, per_slide: +$("per-slide").value, include_own: $("own").checked };
  return { options, where: library.where, narrow: $("narrow").checked };
}

/** Show what the browser's history says. */
function restore() {
  resume();
  const { options, where, narrow } = state.settings ?? settings();
  [$("k").value, $("per-slide").value, $("own").checked] = [options.k, options.per_slide, options.include_own];
  $("narrow").checked = narrow;
  if (String(where) !== String(library.where)) library.filter(where);
  amend({ slide: state.slide || $("slides").querySelector("button:has(img)")?.value, settings: settings() });
  if (state.slide) open();
  if (!answer || answer.search !== state.search) search();
}

/** `tile` is the rank of the hit that leads there, or 0 for the query. */
function visit(slide, box = null, tile = null) {
  step({ slide, box, view: null, tile });
  open();
}

async function open() {
  const newest = openTurn();
  const { slide: id, box, view, tile } = state;
  results.select(tile);
  try {
    const slide = await json(address("slide", { slide: id }));
    await stage.rest();
    if (!newest()) return;
    stage.open(slide, box, view);
  } catch (error) {
    if (newest()) stage.close(`Cannot open this slide: ${error.message}`);
  }
  decorate();
}

function decorate() {
  const slide = stage.slide?.slide_id;
  library.mark(slide);
  stage.mark(state.query?.region, answer);
  stage.overlay($("similar").checked && answer?.search);
  $("similar").disabled = !answer;
  $("qupath").hidden = !answer?.hits.some((hit) => hit.slide_id === slide);
  $("qupath").href = address("geojson", { search: answer?.search, slide });
}

function searchRegion(region) {
  begin({ region: { slide: stage.slide.slide_id, ...region } });
}

/** A query is a `region`, or a `snapshot` with its `mpp`. */
function begin(query) {
  step({ query, search: null, tile: null });
  search();
}

function again() {
  amend({ settings: settings(), search: null, tile: null });
  search();
}

async function search() {
  const newest = searchTurn();
  answer = null;
  decorate();
  $("intro").hidden = Boolean(state.query);
  results.say(state.query ? "Searching…" : "");
  $("results").classList.toggle("busy", Boolean(state.query));
  if (!state.query) return results.clear();
  try {
    const found = await find(state);
    if (!newest()) return;
    answer = found;
    amend({ search: found.search });
    results.present(found, archive.label_column, visit);
    results.select(state.tile);
  } catch (error) {
    if (!newest()) return;
    results.clear();
    results.say(error.message, true);
  }
  $("results").classList.remove("busy");
  decorate();
}

/** The answer that the server has kept, or else a new one. */
async function find({ search, query: { region, snapshot, mpp }, settings: { options, where, narrow } }) {
  const kept = search && (await json(address("result", { search })).catch(() => null));
  if (kept) return kept;
  const asked = { ...options, where: narrow ? where : [] };
  if (region) return json(address("search"), JSON.stringify({ ...region, ...asked }));
  if (!snapshots.has(snapshot)) throw new Error("the snapshot was not kept when the page was reloaded; choose it again");
  return json(address("search/image", { ...asked, mpp }), snapshots.get(snapshot));
}

function offer(file) {
  if (!file) return;
  const limit = archive.limits.upload_bytes;
  if (file.size > limit) return results.say(`A snapshot may be at most ${limit >> 20} MiB.`, true);
  const [dialog, snapshot] = [$("resolution"), URL.createObjectURL(file)];
  $("preview").src = snapshot;
  dialog.returnValue = "";
  dialog.onclose = () => {
    URL.revokeObjectURL(snapshot);
    const mpp = dialog.returnValue === "exact" ? +$("mpp").value : +dialog.returnValue;
    if (!mpp) return;
    snapshots.set(snapshot, file);
    begin({ snapshot, mpp });
  };
  dialog.showModal();
}

/** Bring the page in line with a new version of the archive. */
async function follow() {
  const latest = await json(address("archive"));
  const gone = (handle) => (error) => error.status === 404 && handle();
  const shown = answer;
  if (shown && shown.version < latest.version) {
    await json(address("result", { search: shown.search })).then(
      () => (shown.version = latest.version),
      gone(() => answer === shown && again()),
    );
  }
  if (latest.version === archive?.version) return;
  library.describe((archive = latest));
  const id = stage.slide?.slide_id;
  const stillOpen = () => stage.slide?.slide_id === id;
  await Promise.all([
    library.relist(),
    id &&
      json(address("slide", { slide: id })).then(
        (slide) => stillOpen() && stage.describe(slide),
        gone(() => stillOpen() && stage.close("This slide has been removed from the archive.")),
      ),
  ]);
}

$("whole").onclick = () => searchRegion({});
$("snapshot").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  offer(target.files[0]);
  target.value = "";
};
document.onpaste = ({ clipboardData }) => offer(clipboardData.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  offer(event.dataTransfer.files[0]);
};
// A double click on a button is one click, and does not switch a tool off again.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.stopPropagation(), true);
$("similar").onchange = decorate;
for (const id of ["k", "per-slide", "own", "narrow"]) $(id).onchange = again;

resume();
stage.close($("blank").textContent);
const keepUp = () => follow().then(() => show($("outage"), ""), ({ message }) => show($("outage"), `No connection: ${message}`));
await keepUp();
restore();
window.onpopstate = restore;
while (true) {
  await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
  if (!document.hidden) await keepUp();
}
