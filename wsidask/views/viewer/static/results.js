// The panel of hits: the options, the query, the tally, the marks and the hits themselves.

import * as actions from "./actions.js";
import { caption, label, picture } from "./cards.js";
import { $, button, counted, element, list, same, sentence, show } from "./dom.js";
import { keep, keptItem } from "./review.js";
import { state, step, update, watch } from "./state.js";

const OPTIONS = { k: "k", per_slide: "per-slide", include_own: "own", tile_mpp: "scale", rerank: "rerank" };
const inViewersWords = (text) =>
  text.replace("--include-own", "“Own patient too”").replace("--where", "A filter").replace("--patient", "“Patient”");

for (const [name, id] of Object.entries(OPTIONS)) {
  const field = $(id);
  const isBox = field.type === "checkbox";
  field.onchange = () =>
    update({ options: { ...state.options, [name]: isBox ? field.checked : Number(field.value) || null } });
  watch(
    ({ options, archive }) => [options[name], archive.value],
    (value, archive) => {
      if (id === "scale") {
        const scales = (archive?.scales ?? []).map((mpp) => new Option(`at ${+(10 / mpp).toPrecision(2)}×`, mpp));
        field.replaceChildren(new Option("best scale", ""), ...scales);
      }
      field[isBox ? "checked" : "value"] = value ?? "";
    },
  );
}

for (const panel of ["hits", "review"]) $(`panel-${panel}`).onclick = () => step({ panel });
$("again").onclick = actions.searchAgain;
$("apply-marks").onclick = actions.applyMarks;
$("save-concept").onclick = actions.saveConcept;
$("clear-marks").onclick = () => {
  const { like: _like, unlike: _unlike, ...query } = state.query;
  step({ marks: [], query });
};
$("report").onclick = actions.saveReport;
$("qupath").onclick = () => actions.saveGeojson((state.right ?? state.left).slide);
$("concept-best").onclick = () => actions.openConcept(state.query.concept, false);
$("concept-suggest").onclick = () => actions.openConcept(state.query.concept, true);
$("concept-slides").onclick = () => actions.saveTable("slide");
$("concept-patients").onclick = () => actions.saveTable("patient");
$("concept-file").onclick = actions.saveConceptFile;

watch(
  ({ panel }) => [panel],
  (shown) => {
    for (const panel of ["hits", "review"]) {
      $(`panel-${panel}`).ariaSelected = panel === shown;
      $(`${panel}-panel`).hidden = panel !== shown;
    }
  },
);

watch(
  ({ archive, query }) => [archive.value, Boolean(query?.concept)],
  (archive, isConcept) => {
    $("scale").hidden = isConcept || !(archive?.scales.length > 1);
    $("own").parentElement.hidden = isConcept;
    $("rerank").parentElement.hidden = isConcept || !archive?.rerank;
    $("rerank").parentElement.title = `Order the best candidates by ${archive?.rerank}. It takes longer.`;
  },
);

watch(
  ({ answer, query, server }) => [answer, query, server?.version],
  ({ value, error, busy }, query, version) => {
    const isSearching = busy && !value;
    $("hits-panel").ariaBusy = isSearching;
    $("intro").hidden = Boolean(query);
    const nothing = value && !value.hits.length && "Nothing was found.";
    show($("status"), isSearching ? "Searching…" : error ? inViewersWords(sentence(error.message)) : nothing || "");
    $("status").classList.toggle("fault", Boolean(error));
    $("stale").hidden = !(value && !busy && value.version < version);
  },
);

watch(
  ({ answer, archive }) => [answer.value, archive.value?.label_column],
  (answer, labelColumn) => {
    const { query_card: query, tally = [], cards = [], method = {} } = answer ?? {};
    $("summary").hidden = !answer;
    show($("warning"), answer?.warning);
    $("query").hidden = !query;
    list($("query"), query ? [query] : [], (card) => {
      const name = element("span", { className: "soft name" }, card.name);
      const open = button(picture(card, "Query"), () => actions.openQuery(card), {
        className: "open",
        title: "Show the query",
      });
      return element("div", {}, open, name);
    });
    $("votes").hidden = !tally.length || answer.route === "suggested";
    $("tally").replaceChildren(...tally.map((row, colour) => tallyRow(row, colour, tally[0].weight || 1)));
    const unlabelled = cards.filter((card) => !card.label).length;
    show($("unlabelled"), unlabelled ? `No ${labelColumn} for ${counted(unlabelled, "hit")}.` : "");
    const facts = Object.entries(method).filter(([, value]) => value);
    $("method").replaceChildren(
      ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]),
    );
    const colour = (card) => tally.findIndex((row) => row.label === card.label);
    list(
      $("hits"),
      cards.map((card, place) => ({ ...card, rank: place + 1, colour: colour(card) })),
      hitTile,
    );
  },
);

watch(
  ({ answer, concept }) => [answer.value?.notes, concept.value?.accuracy],
  (notes = [], accuracy = "") => {
    const shown = notes.filter((note) => note !== accuracy).map(inViewersWords);
    $("notes").replaceChildren(...shown.map((note) => element("p", { className: "note" }, note)));
  },
);

function tallyRow({ label: text, patients, weight }, colour, most) {
  const bar = element("i");
  bar.style.width = `${(100 * weight) / most}%`;
  return element("div", { className: `c${colour}` }, label(text, colour), element("b", {}, String(patients)), bar);
}

function hitTile(card) {
  const marks = element(
    "span",
    { className: "choices" },
    button("Like", () => actions.mark(card, true), { className: "like", title: "More like this (L)" }),
    button("Unlike", () => actions.mark(card, false), { className: "unlike", title: "Less like this (U)" }),
    button("Keep", () => keep(card), { className: "keep", title: "Keep in the review (K)" }),
  );
  const open = button(picture(card, card.rank), () => actions.openHit(card), {
    className: "open",
    title: "Compare with the query",
  });
  return element("article", { className: "tile" }, open, ...caption(card), marks);
}

watch(
  ({ answer, archive, marks, kept, right }) => [answer.value, marks, right?.place, kept.value, archive.value],
  (answer, marks, selected) => {
    for (const [number, card] of (answer?.cards ?? []).entries()) {
      const tile = $("hits").children[number];
      const like = marks.find(({ place }) => same(place, card.place))?.like;
      tile.ariaCurrent = same(selected, card.place);
      tile.querySelector(".like").ariaPressed = like === true;
      tile.querySelector(".unlike").ariaPressed = like === false;
      const isKept = Boolean(keptItem(state, card));
      Object.assign(tile.querySelector(".keep"), { ariaPressed: isKept, textContent: isKept ? "Kept" : "Keep" });
    }
  },
);

watch(
  ({ right }) => [right?.place],
  () => $("hits").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" }),
);

watch(
  ({ answer, left, right }) => [answer.value, (right ?? left)?.slide],
  (answer, slide) => {
    $("qupath").hidden = !answer?.hits.some((hit) => hit.slide_id === slide);
  },
);

watch(
  ({ marks, query, answer }) => [marks, query, answer.value],
  (marks, query, answer) => {
    const likes = marks.filter(({ like }) => like).length;
    $("marks").hidden = !(query && marks.length);
    $("marks-count").textContent = `${likes} like, ${marks.length - likes} unlike`;
    $("apply-marks").textContent = query?.concept ? "Teach the concept" : "Search again";
    $("save-concept").hidden = !answer?.query_card;
  },
);

watch(
  ({ concept, query }) => [concept.value, query?.suggest],
  (concept, suggest) => {
    $("concept").hidden = !concept;
    $("concept-name").textContent = concept?.name ?? "";
    $("concept-about").textContent = concept
      ? `From ${concept.like} like and ${concept.unlike} unlike. ${sentence(concept.accuracy)} ${concept.losses}`
      : "";
    $("concept-best").ariaPressed = !suggest;
    $("concept-suggest").ariaPressed = Boolean(suggest);
    $("concept-help").hidden = !suggest;
  },
);
