// Starts the page. `state.js` owns the state, `data.js` loads it, `actions.js` changes it, and the rest draw it.

import "./data.js";
import "./keys.js";
import "./library.js";
import "./results.js";
import { searchBySnapshot, uploadSlide } from "./actions.js";
import { $, show } from "./dom.js";
import { follow } from "./loading.js";
import { resume, state, update, watch } from "./state.js";

const bring = (file) => file && (/^image\/(png|jpeg|webp|bmp)$/.test(file.type) ? searchBySnapshot : uploadSlide)(file);
document.onpaste = ({ clipboardData }) => bring(clipboardData.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  bring(event.dataTransfer.files[0]);
};

// A double click on a switch is one click, and does not turn it off again.
document.addEventListener(
  "click",
  (event) => event.detail > 1 && event.target.closest("[aria-pressed]") && event.stopPropagation(),
  true,
);

// No failure is silent, not even one of the page's own.
window.onerror = (message) => !/ResizeObserver/.test(message) && update({ fault: `The page met a fault: ${message}` });
window.onunhandledrejection = ({ reason }) => update({ fault: `The page met a fault: ${reason.message}` });
$("dismiss").onclick = () => update({ fault: "", notice: "" });
watch(
  ({ outage, task, fault, notice }) => [outage, task, fault, notice],
  (outage, task, fault, notice) => {
    show($("outage"), outage);
    show($("task"), task && `${task}…`);
    $("message").hidden = !(fault || notice);
    $("message").classList.toggle("fault", Boolean(fault));
    $("message-text").textContent = fault || notice;
  },
);

// A first visit starts at the first slide.
let isStarted = false;
watch(
  ({ listing }) => [listing.value],
  (listing) => {
    if (isStarted || !listing) return;
    isStarted = true;
    const slide = listing.rows.find(({ revision }) => revision)?.row.slide_id;
    if (slide && !(state.left || state.right || state.review || state.query)) update({ left: { slide } });
  },
);

window.onpopstate = resume;
resume();
follow();
