// Joins the list, the slide and the results, and follows the archive as it changes.

import { $, address, json, show, turns } from "./common.js";
import { Library } from "./library.js";
import * as results from "./results.js";
import { Stage } from "./stage.js";

const FOLLOW_MS = 1000;
const wanted = decodeURIComponent(location.hash.slice(1));
history.replaceState(null, "", document.baseURI + location.hash); // Takes the token out of the address bar.

let archive, query, answer;
const [openTurn, searchTurn] = [turns(), turns()];
const searchRegion = (region) => search({ region: { slide: stage.slide.slide_id, ...region } });
const stage = new Stage(searchRegion);
const library = new Library(
  (id) => {
    results.select(null);
    open(id);
  },
  () => $("narrow").checked && again(),
);
const again = () => query && search(query);

async function open(id, box) {
  const newest = openTurn();
  try {
    const slide = await json(address("slide", { slide: id }));
    if (!newest()) return;
    stage.open(slide, box);
    history.replaceState(null, "", `#${encodeURIComponent(id)}`);
  } catch (error) {
    if (newest()) stage.close(`Cannot open this slide: ${error.message}`);
  }
  decorate();
}

function decorate() {
  const slide = stage.slide?.slide_id;
  library.mark(slide);
  stage.mark(query?.region, answer?.hits ?? []);
  stage.overlay($("similar").checked && answer?.search);
  $("similar").disabled = !answer;
  $("qupath").hidden = !answer?.hits.some((hit) => hit.slide_id === slide);
  $("qupath").href = address("geojson", { search: answer?.search, slide });
}

/** Search for a `region`, or for a `file` that is shown from `snapshot`. */
async function search(asked) {
  const newest = searchTurn();
  const { region, file, snapshot, mpp } = (query = asked);
  const options = {
    k: +$("k").value,
    per_slide: +$("per-slide").value,
    include_own: $("own").checked,
    where: $("narrow").checked ? library.where : [],
  };
  answer = null;
  decorate();
  results.say("Searching…");
  $("results").classList.add("busy");
  try {
    const found = await (file
      ? json(address("search/image", { ...options, mpp }), file)
      : json(address("search"), JSON.stringify({ ...region, ...options })));
    if (!newest()) return;
    answer = found;
    results.present(found, { snapshot, labelColumn: archive.label_column, onOpen: open });
  } catch (error) {
    if (!newest()) return;
    results.clear();
    results.say(error.message, true);
  }
  $("results").classList.remove("busy");
  decorate();
}

function offer(file) {
  if (!file) return;
  const limit = archive.limits.upload_bytes;
  if (file.size > limit) return results.say(`A snapshot may be at most ${limit >> 20} MiB.`, true);
  const [dialog, snapshot] = [$("resolution"), URL.createObjectURL(file)];
  $("preview").src = snapshot;
  dialog.returnValue = "";
  dialog.onclose = () => {
    const mpp = dialog.returnValue === "exact" ? +$("mpp").value : +dialog.returnValue;
    if (mpp) search({ file, snapshot, mpp });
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
$("similar").onchange = decorate;
for (const id of ["k", "per-slide", "own", "narrow"]) $(id).onchange = again;

stage.close($("blank").textContent);
const keepUp = () => follow().then(() => show($("outage"), ""), ({ message }) => show($("outage"), `No connection: ${message}`));
await keepUp();
const first = wanted || $("slides").querySelector("button:has(img)")?.value;
if (first) open(first);
while (true) {
  await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
  if (!document.hidden) await keepUp();
}
