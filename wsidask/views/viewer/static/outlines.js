// The query and the hits, outlined on a slide, with tags that never cover one another.

import { element } from "./dom.js";
import { bounds, L, positions } from "./leaflet.js";

const TAG_PX = { width: 116, height: 21 };
const NAMES_IN_A_TAG = 3;
const LINE = { weight: 3, opacity: 1, fill: false, interactive: false };
export const ASKED = { ...LINE, color: "#1559c7", className: "searched" };
const DRAWN = { ...LINE, color: "#1559c7", weight: 1.5, dashArray: "4 5", className: "drawn" };
const FOUND = { ...LINE, color: "#00a344", className: "found" };

const shapeOf = ({ box, outline }, style) =>
  outline?.length ? L.polygon(outline.map(positions), style) : L.rectangle(bounds(box), style);

export class Outlines {
  #tagged = [];

  constructor(map) {
    this.map = map;
    this.shapes = L.layerGroup().addTo(map);
    this.tags = L.layerGroup().addTo(map);
    map.on("zoomend viewreset", () => this.#tag());
  }

  /** `drawn` is the place that the user marked, `searched` the frame of its tiles, and a hit has a frame and a rank. */
  show({ drawn, searched, hits, selected }) {
    this.shapes.clearLayers();
    const add = (frame, style) => shapeOf(frame, style).addTo(this.shapes);
    const styleOf = (hit) => (selected && selected !== hit ? { ...FOUND, weight: 1.5 } : FOUND);
    if (drawn?.box || drawn?.polygon) add({ box: drawn.box, outline: drawn.polygon && [drawn.polygon] }, DRAWN);
    this.#tagged = hits.map((hit) => ({ shape: add(hit.frame, styleOf(hit)), name: hit.rank }));
    if (searched) this.#tagged.unshift({ shape: add(searched, ASKED), name: "Query" });
    this.#tag();
  }

  /** A tag lies in its shape's top corner, or above a shape that it would hide. Tags that would touch become one. */
  #tag() {
    const tags = [];
    for (const { shape, name } of this.#tagged) {
      const corners = shape
        .getLatLngs()
        .flat()
        .map((corner) => this.map.project(corner));
      const [top] = corners.toSorted((one, other) => one.y - other.y || one.x - other.x);
      const size = L.bounds(corners).getSize();
      const { x, y } = top.subtract([0, Math.min(size.x, size.y) < TAG_PX.width ? TAG_PX.height : 0]);
      const near = tags.find((tag) => Math.abs(tag.x - x) < TAG_PX.width && Math.abs(tag.y - y) < TAG_PX.height);
      if (near) near.names.push(name);
      else tags.push({ x, y, names: [name] });
    }
    this.tags.clearLayers();
    for (const { x, y, names } of tags) {
      const isQuery = names[0] === "Query";
      const text = names.slice(0, NAMES_IN_A_TAG).join(", ") + (names.length > NAMES_IN_A_TAG ? "…" : "");
      const prefix = isQuery ? "" : names.length > 1 ? "Hits " : "Hit ";
      const html = element("span", { className: isQuery ? "tag asked" : "tag" }, prefix + text);
      const icon = L.divIcon({ html, className: "", iconSize: [0, 0] });
      L.marker(this.map.unproject([x, y]), { icon, interactive: false, keyboard: false }).addTo(this.tags);
    }
  }
}
