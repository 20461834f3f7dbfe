// Notes on kept hits. What is typed is a draft in the state until the server has it, so a cut network loses none.

import { sentence } from "./dom.js";
import { reload } from "./loading.js";
import { isPassing, post } from "./server.js";
import { state, update, watch } from "./state.js";

const TYPING_MS = 500;

export function writeNote(review, item, note) {
  update({ drafts: { ...state.drafts, [item]: { review, item, note } } });
}

async function saveDrafts() {
  for (const draft of Object.values(state.drafts)) {
    try {
      await post("review/note", draft);
      await reload("kept");
    } catch (error) {
      if (isPassing(error)) continue;
      update({ fault: `Saving the note failed. ${sentence(error.message)}.` });
    }
    const { [draft.item]: latest, ...others } = state.drafts;
    if (latest === draft) update({ drafts: others });
  }
}

let saving = Promise.resolve();
let timer;

/** Save the drafts after any that are on their way, so that an older text never overtakes a newer one. */
export function notesSaved() {
  saving = saving.then(saveDrafts);
  return saving;
}

// Each answer to the poll is a new `server`, so what could not be saved is tried again.
watch(
  ({ drafts, server }) => [drafts, server],
  (drafts) => {
    const isUnsaved = Object.keys(drafts).length > 0;
    clearTimeout(timer);
    if (isUnsaved) timer = setTimeout(notesSaved, TYPING_MS);
    window.onbeforeunload = isUnsaved ? (event) => event.preventDefault() : null;
  },
);
