// Reviews: keeping hits with notes, and the panel that lists them.

import { openHit, openQuery, selectedCard, task } from "./actions.js";
import { caption, picture } from "./cards.js";
import { $, button, counted, element, list, prompt, same, sentence, show } from "./dom.js";
import { poll } from "./loading.js";
import { notesSaved, writeNote } from "./notes.js";
import { download, post } from "./server.js";
import { state, step, update, watch } from "./state.js";

async function edit(verb, values) {
  const review = await post(`review/${verb}`, { review: state.review, ...values });
  await poll();
  return review;
}

/** Make the review that hits are kept in from now on. False if the user cancels. */
async function create() {
  const name = await prompt("A new review", { label: "Name ", action: "Create" });
  if (name) update({ review: (await post("review/create", { name })).id });
  return Boolean(name);
}

export const keptItem = ({ kept }, card) => kept.value?.items.find(({ place }) => same(place, card.place));

/** Keep a hit. One that is kept already is shown in the review, where its note is. */
export const keep = task("Keeping the hit", async (card) => {
  if (keptItem(state, card)) return step({ panel: "review" });
  const query = state.answer.value.query_card?.place;
  if ((!state.review || state.kept.error?.status === 404) && !(await create())) return;
  const { name } = await edit("keep", { hit: card.place, query, figures: card.figures });
  update({ notice: `Kept in “${name}”.` });
});

export function openReview(review) {
  step({ review, panel: "review", right: null });
}

export const deleteSaved = task("Deleting", async (kind, { id, name }) => {
  if ((await prompt(`Delete the ${kind} “${name}” for everyone?`, { action: "Delete" })) === null) return;
  await post(`${kind}/delete`, { [kind]: id });
  if (state.review === id) update({ review: null });
  if (state.query?.concept === id) update({ query: null, marks: [] });
  await poll();
});

const drop = task("Taking the hit out", async (id) => {
  const { note } = state.kept.value.items.find((item) => item.id === id);
  if (note && (await prompt("Take this hit and its note out of the review?", { action: "Take out" })) === null) return;
  await edit("drop", { item: id });
});

function build({ review, number, ...card }) {
  const note = element("textarea", { rows: 3, maxLength: 10_000, placeholder: "Note", ariaLabel: "Note" });
  note.oninput = () => writeNote(review, card.id, note.value);
  const query = card.query && button(`for ${card.query.name}`, () => openQuery(card.query), { className: "link" });
  return element(
    "article",
    { className: "tile" },
    button(picture(card, number), () => openHit(card), { className: "open", title: "Compare with its query" }),
    element("div", {}, ...caption(card), query),
    note,
    element("span", { className: "soft author" }),
    button("Take out", () => drop(card.id), { className: "link" }),
  );
}

$("review-new").onclick = task("Making the review", create);
$("review-report").onclick = task("Saving the report", async () => {
  await notesSaved();
  await download("review/report", { review: state.review });
});
$("review-rename").onclick = task("Renaming", async () => {
  const name = await prompt("Rename the review", { label: "Name ", action: "Rename", value: state.kept.value.name });
  if (name) await edit("rename", { name });
});
$("review-link").onclick = async () => {
  const link = new URL(state.kept.value.link, location.href);
  const label = link.search
    ? "It holds the viewer's token, which opens the whole archive. "
    : "They sign in as usual. ";
  const asked = prompt("A link for a colleague", { label, action: "Copy", value: link.href, readOnly: true });
  $("prompt-value").select();
  if (await asked) task("Copying", () => navigator.clipboard.writeText(link.href))();
};

watch(
  ({ kept }) => [kept.value, kept.error],
  (review, error) => {
    const items = review?.items ?? [];
    $("panel-review").textContent = review ? `Review (${items.length})` : "Review";
    $("review-about").hidden = !review;
    $("review-name").textContent = review?.name ?? "";
    $("review-made").textContent = review
      ? [counted(items.length, "hit"), review.user, new Date(review.time).toLocaleDateString()]
          .filter(Boolean)
          .join(" · ")
      : "";
    $("review-report").disabled = !items.length;
    $("review-intro").hidden = items.length > 0 || Boolean(error);
    show($("review-fault"), sentence(error?.message) ?? review?.losses);
    const cards = items.map(({ note: _note, user: _user, time: _time, ...card }, place) => ({
      ...card,
      review: review.id,
      number: place + 1,
    }));
    list($("kept"), cards, build);
  },
);

watch(
  ({ kept, drafts }) => [kept.value, drafts],
  (review, drafts) => {
    for (const [place, { id, note, user, time }] of (review?.items ?? []).entries()) {
      const tile = $("kept").children[place];
      const [field, text] = [tile.querySelector("textarea"), drafts[id]?.note ?? note];
      if (field.value !== text) field.value = text;
      const saved = ["Saved", new Date(time).toLocaleString(), user && `by ${user}`].filter(Boolean).join(" ");
      tile.querySelector(".author").textContent = drafts[id] ? "Not saved yet" : saved;
    }
  },
);

watch(
  (now) => [now.kept.value, now.panel === "review" && selectedCard(now)],
  (review, selected) => {
    for (const [place, item] of (review?.items ?? []).entries()) {
      $("kept").children[place].ariaCurrent = item === selected;
    }
  },
);

watch(
  ({ right }) => [right?.place],
  () => $("kept").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" }),
);
