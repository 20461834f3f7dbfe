// The list of slides and its filters.

import { $, address, element, json, show, turns } from "./common.js";

const PAGE = 50;
const isTerm = (text) => /[<>=]/.test(text);

export class Library {
  where = [];
  #turn = turns();

  constructor(onOpen, onFilter) {
    Object.assign(this, { onOpen, onFilter });
    $("find").oninput = () => isTerm($("find").value) || this.list();
    $("find").onkeydown = ({ key, target }) => {
      if (key !== "Enter" || !isTerm(target.value)) return;
      const term = target.value;
      target.value = "";
      this.#change([...this.where, term]);
    };
    $("choices").onchange = ({ target }) => {
      this.#change([...this.where, target.value]);
      target.value = "";
    };
    $("more").onclick = () => this.list($("slides").childElementCount);
  }

  describe(archive) {
    this.archive = archive;
    const groups = Object.entries(archive.choices).map(([column, counts]) => {
      const options = Object.entries(counts).map(([value, n]) => new Option(`${value} (${n})`, `${column}=${value}`));
      return element("optgroup", { label: column }, ...options);
    });
    $("choices").replaceChildren(new Option("Filter by…", ""), ...groups);
    $("choices").hidden = !groups.length;
  }

  /** Show the first page, or add the page at `offset`. */
  async list(offset = 0, limit = PAGE) {
    const newest = this.#turn();
    const q = isTerm($("find").value) ? "" : $("find").value;
    try {
      const { total, slides } = await json(address("slides", { q, where: this.where, offset, limit }));
      if (!newest()) return;
      $("slides")[offset ? "append" : "replaceChildren"](...slides.map((slide) => this.#row(slide)));
      const all = this.archive.slides;
      $("count").textContent = (total < all ? `${total.toLocaleString()} of ` : "") + all.toLocaleString();
      $("more").hidden = $("slides").childElementCount >= total;
      show($("list-fault"), total ? "" : "No slide matches.");
      this.mark(this.current);
    } catch (error) {
      if (newest()) show($("list-fault"), error.message);
    }
  }

  relist() {
    return this.list(0, Math.min(1000, Math.max(PAGE, $("slides").childElementCount)));
  }

  mark(id) {
    for (const row of $("slides").children) row.ariaCurrent = row.value === id;
    if (id !== this.current) $("slides").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    this.current = id;
  }

  filter(terms) {
    this.where = [...new Set(terms)];
    const chips = this.where.map((term) => {
      const onclick = () => this.#change(this.where.filter((other) => other !== term));
      return element("button", { onclick, title: "Remove this filter" }, `${term} ×`);
    });
    $("filters").replaceChildren(...chips);
    $("narrowing").hidden = !chips.length;
    this.list();
  }

  #change(terms) {
    this.filter(terms);
    this.onFilter();
  }

  #row(slide) {
    let thumbnail = element("i");
    if (slide.url && slide.state !== "failed") {
      const src = address("picture", { slide: slide.slide_id, px: 104 });
      const onerror = ({ target }) => target.replaceWith(element("i"));
      thumbnail = element("img", { loading: "lazy", fetchPriority: "low", alt: "", src, onerror });
    }
    const text = element(
      "div",
      {},
      element("div", {}, slide.slide_id),
      element("div", { className: "soft" }, slide[this.archive.label_column] ?? ""),
    );
    if (slide.state !== "indexed") text.append(element("div", { className: "soft fault" }, slide.state));
    const onclick = () => this.onOpen(slide.slide_id);
    return element("button", { value: slide.slide_id, title: slide.reason, onclick }, thumbnail, text);
  }
}
