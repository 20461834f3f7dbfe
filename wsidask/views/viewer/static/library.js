// The left-hand column: the archive's slides with their filters, outside slides, and what has been saved.

import { discardUpload, openConcept, openSlide, uploadSlide } from "./actions.js";
import { image } from "./cards.js";
import { $, button, counted, element, list, sentence, show } from "./dom.js";
import { deleteSaved, openReview } from "./review.js";
import { address } from "./server.js";
import { state, update, watch } from "./state.js";

const PAGE = 50;
const TYPING_MS = 150;
const TABS = ["archive", "outside", "saved"];
const isTerm = (text) => /[<>=]/.test(text);
const setFilter = (changes) => update({ filter: { ...state.filter, ...changes }, shown: PAGE });
const setWords = (q) => (state.tab === "outside" ? update({ caseWords: q, shown: PAGE }) : setFilter({ q }));
const addTerm = (term) => setFilter({ q: "", where: [...new Set([...state.filter.where, term])] });

for (const tab of TABS) $(`tab-${tab}`).onclick = () => update({ tab, shown: PAGE });
let typing;
$("find").oninput = ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => setWords(isTerm(target.value) ? "" : target.value), TYPING_MS);
};
$("find").onkeydown = ({ key, target }) => {
  if (key !== "Enter" || state.tab !== "archive" || !isTerm(target.value)) return;
  addTerm(target.value);
  target.value = "";
};
$("choices").onchange = ({ target }) => {
  setFilter({ where: [...new Set([...state.filter.where, target.value])] });
  target.value = "";
};
$("narrow").onchange = ({ target }) => setFilter({ narrow: target.checked });
$("more").onclick = () => update({ shown: state.shown + PAGE });
$("upload").onclick = () => $("slide-file").click();
$("slide-file").onchange = ({ target }) => {
  uploadSlide(target.files[0]);
  target.value = "";
};

watch(
  ({ tab }) => [tab],
  (shown) => {
    for (const tab of TABS) $(`tab-${tab}`).ariaSelected = tab === shown;
    for (const part of $("library").querySelectorAll("[data-tabs]")) part.hidden = !part.dataset.tabs.includes(shown);
  },
);

watch(
  ({ filter, tab, caseWords }) => [filter, tab === "outside" ? caseWords : filter.q],
  ({ where, narrow }, words) => {
    if (document.activeElement !== $("find")) $("find").value = words;
    $("narrow").checked = narrow;
    const without = (term) => setFilter({ where: state.filter.where.filter((other) => other !== term) });
    list($("filters"), where, (term) =>
      button(`${term.replace("==", ": ")} ×`, () => without(term), { title: "Remove this filter" }),
    );
  },
);

watch(
  ({ archive }) => [archive.value],
  (archive) => {
    const groups = Object.entries(archive?.choices ?? {}).map(([column, counts]) => {
      // After ==, a value is taken as it is written, even if it looks like a bound or a range.
      // A column is found by its words, so signs in its name can be left out.
      const option = ([value, count]) =>
        new Option(`${value} (${count})`, `${column.replace(/[<>=!]/g, " ")}==${value}`);
      return element("optgroup", { label: column }, ...Object.entries(counts).map(option));
    });
    $("choices").replaceChildren(new Option("Filter by…", ""), ...groups);
    $("choices").hidden = !groups.length;
    show($("user"), archive?.user && `Signed in as ${archive.user}`);
  },
);

watch(
  ({ listing, archive, left }) => [listing.value, listing.error, archive.value, left?.slide],
  (listing, error, archive, open) => {
    const { route, total = 0, rows = [] } = listing ?? {};
    const all = route === "slides" ? (archive?.slides ?? total) : total;
    $("count").textContent = listing
      ? (total < all ? `${total.toLocaleString()} of ` : "") + counted(all, "slide")
      : "";
    $("more").hidden = rows.length >= total;
    show($("list-fault"), sentence(error?.message) ?? (route === "slides" && !total ? "No slide matches." : ""));
    const item = ({ row, revision }) =>
      route === "slides"
        ? {
            slide_id: row.slide_id,
            name: row.slide_id,
            revision,
            label: row[archive?.label_column],
            state: row.state,
            reason: row.reason,
          }
        : row;
    list($("slides"), rows.map(item), slideRow);
    for (const row of $("slides").children) row.ariaCurrent = row.firstChild.value === open;
  },
);

function slideRow(slide) {
  const { slide_id, revision, state: condition = "indexed" } = slide;
  const src = address("picture", { slide: slide_id, px: 104, revision });
  const thumbnail = revision
    ? image(src, () => thumbnail.replaceWith(element("i")), { loading: "lazy", fetchPriority: "low" })
    : element("i");
  const text = element(
    "div",
    {},
    element("div", {}, slide.name),
    element("div", { className: "soft" }, String(slide.label ?? "")),
    condition !== "indexed" && element("div", { className: "soft fault" }, condition),
  );
  const open = element(
    "button",
    { value: slide_id, title: slide.reason ?? "", onclick: () => openSlide(slide_id) },
    thumbnail,
    text,
  );
  return element("div", { className: "row" }, open, slide.uploaded && deleter(() => discardUpload(slide)));
}

const deleter = (onclick) => button("×", onclick, { className: "delete", title: "Delete", ariaLabel: "Delete" });

watch(
  ({ saved, review, query }) => [saved.value, saved.error, review, query?.concept],
  (saved, error, ...current) => {
    show($("saved-fault"), sentence(error?.message));
    for (const [kind, open, noun] of [
      ["review", openReview, "hit"],
      ["concept", openConcept, "mark"],
    ]) {
      list($(`${kind}s`), saved?.[`${kind}s`] ?? [], (each) => {
        const about = [counted(each.items, noun), each.user, new Date(each.time).toLocaleDateString()];
        const text = element(
          "div",
          {},
          element("div", {}, each.name),
          element("div", { className: "soft" }, about.filter(Boolean).join(" · ")),
        );
        return element(
          "div",
          { className: "row" },
          button(text, () => open(each.id), { value: each.id }),
          deleter(() => deleteSaved(kind, each)),
        );
      });
      for (const row of $(`${kind}s`).children) row.ariaCurrent = current.includes(row.firstChild.value);
    }
  },
);
