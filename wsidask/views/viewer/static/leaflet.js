// Leaflet, set up for slides. A position is [y, x] in level-0 pixels, and zoom 0 shows those one to one.

// biome-ignore lint/correctness/noUnresolvedImports: The server takes this file from XStatic-Leaflet.
import * as L from "../leaflet/leaflet-src.esm.js";
import { address } from "./server.js";

export { L };

const TILE_PX = 512;

export const bounds = ([x, y, width, height]) => L.latLngBounds([y, x], [y + height, x + width]);
export const positions = (ring) => ring.map(([x, y]) => [y, x]);

/** Zooming is not animated, since Leaflet drops a move that is asked for during an animation. */
export function slideMap(node) {
  const crs = { ...L.CRS.Simple, transformation: new L.Transformation(1, 0, 1, 0) };
  const still = { zoomAnimation: false, fadeAnimation: false, inertia: false };
  const plain = { attributionControl: false, zoomControl: false, keyboard: false, boxZoom: false, trackResize: false };
  return L.map(node, {
    crs,
    zoomSnap: 0,
    minZoom: -16,
    maxZoom: 8,
    wheelPxPerZoomLevel: 40,
    ...still,
    ...plain,
  }).setView([0, 0], 0);
}

const Tiles = L.TileLayer.extend({
  getTileUrl({ x, y, z }) {
    const { slide, revision, tileSize } = this.options;
    const side = tileSize * 2 ** -z;
    return address("picture", { slide, box: [x * side, y * side, side, side], px: TILE_PX, revision });
  },

  /** Keep the old tiles until the new ones have come, as an animated zoom would. */
  getEvents() {
    const { viewprereset: _, ...events } = L.TileLayer.prototype.getEvents.call(this);
    return events;
  },
});

export function slideTiles({ slide_id: slide, revision, width_px, height_px }) {
  const sharp = devicePixelRatio > 1 ? 1 : 0;
  const minNativeZoom = Math.min(-sharp, Math.floor(Math.log2(256 / Math.max(width_px, height_px))));
  const zooms = { minZoom: -16, minNativeZoom, maxNativeZoom: -sharp };
  return new Tiles("", {
    slide,
    revision,
    bounds: bounds([0, 0, width_px, height_px]),
    tileSize: TILE_PX >> sharp,
    ...zooms,
  });
}
