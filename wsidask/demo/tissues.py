"""Five kinds of tissue, each painted over a whole section. Lengths are in µm."""

from collections.abc import Callable

import cv2
import numpy as np

from wsidask.demo.section import Array, Section


def _stroma(section: Section) -> None:
    """Wavy bundles of collagen, spindle cells that follow them, and small vessels."""
    rng = section.rng
    width, height = section.size
    y, x = np.mgrid[0 : height + 8 : 8, 0 : width + 8 : 8].astype(np.float32)

    def sway(grain: int) -> Array:
        coarse = rng.standard_normal((len(y) // grain + 2, len(y.T) // grain + 2), np.float32)
        return cv2.resize(coarse, None, fx=grain, fy=grain, interpolation=cv2.INTER_CUBIC)[
            : len(y), : len(y.T)
        ]

    turned = (x + 1j * y) * np.complex64(np.exp(1j * rng.uniform(0, np.pi)))
    across = turned.imag + 36 * sway(32) + 2.6 * sway(3)
    flow = [cv2.resize(axis, section.size) for axis in (turned.real + 30 * sway(20), across)]
    fibres = sum(
        spread
        * cv2.resize(rng.standard_normal(shape, np.float32), (1024, 1024), interpolation=cv2.INTER_CUBIC)
        for shape, spread in [((400, 40), 15), ((110, 18), 13), ((512, 300), 6)]
    )
    fibres = np.clip(np.where(fibres < -23, -44, fibres) + 54, 0, 255).astype(np.uint8)
    collagen = cv2.remap(fibres, flow[0], flow[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    section.eosin = cv2.multiply(collagen, section.noise(70, 100, 11), scale=0.01)
    section.haematoxylin = cv2.convertScaleAbs(section.eosin, alpha=0.12)

    down, right = np.gradient(across)
    cells = section.scatter(19, section.noise(120, 120, 50))
    section.add_nuclei(section.ovals(cells, 15, 3.6, 115, section.at(np.arctan2(right, -down), cells)))
    for centre in section.scatter(330):
        at = (int(centre[0]), int(centre[1]))
        lumen, angle = np.array([rng.uniform(9, 26), rng.uniform(6, 11)]), rng.uniform(0, 180)
        for wall, haematoxylin, eosin in (6, 20, 85), (2, 70, 70), (0, 0, 6), (-4, 6, 135):
            axes = (int(lumen[0] + wall), int(lumen[1] + wall))
            cv2.ellipse(section.haematoxylin, at, axes, angle, 0, 360, (haematoxylin,), -1)
            cv2.ellipse(section.eosin, at, axes, angle, 0, 360, (eosin,), -1)


def _glands(section: Section) -> None:
    """Crypts in cross-section: a lumen, goblet cells and a ring of basal nuclei, in a cellular stroma."""
    section.eosin = section.noise(3, 40, 18)
    section.haematoxylin = section.noise(9, 8, 3)
    section.add_nuclei(section.ovals(section.scatter(10, section.noise(90, 150, 45)), 6.5, 4.6, 125))
    crypts, lumens, bases, inwards = [], [], [], []
    for outline in section.compartments(118, rounding=3):
        centre = outline.mean(axis=0)
        rim = (outline - centre) * section.rng.uniform(0.76, 0.92)
        crypts.append(centre + rim)
        lumens.append(
            centre + rim * section.rng.uniform(0.18, 0.45) * section.rng.normal(1, 0.045, (len(rim), 1))
        )
        ring = np.append(rim @ (1, 1j), rim[0] @ (1, 1j))
        walked = np.append(0, np.abs(np.diff(ring)).cumsum())
        cells = np.interp(np.arange(0, walked[-1], 5.2), walked, ring)
        bases.append(cells + centre @ (1, 1j))
        inwards.append(-cells)
    base, inward = np.concatenate(bases), np.concatenate(inwards)
    angles = np.angle(inward)

    def places(depth: Array) -> Array:
        return np.stack([(base + depth).real, (base + depth).imag], axis=1)

    section.paint(section.mask(crypts), section.noise(4, 22, 5), section.noise(3, 50, 9))
    goblet = section.rng.random(len(base)) < 0.3
    middles = places(inward * section.rng.uniform(0.38, 0.56, len(base)))
    mucin = section.ovals(middles[goblet], 17, 9, 38, angles[goblet])
    cv2.subtract(section.eosin, mucin, section.eosin)
    cv2.addWeighted(section.haematoxylin, 1, mucin, -0.45, 0, section.haematoxylin)
    basal = places(np.exp(1j * angles) * section.rng.uniform(5, 10, len(base)))
    section.add_nuclei(section.ovals(basal, 10.5, 4.2, 98, angles))
    section.paint(section.mask(lumens), 1, 3)


def _lymphoid(section: Section) -> None:
    """Sheets of small dark lymphocytes, and follicles with a dense mantle round a pale germinal centre."""
    section.eosin = section.noise(3, 36, 14)
    section.haematoxylin = section.noise(40, 13, 3)
    follicles = [
        (outline.mean(axis=0), (outline - outline.mean(axis=0)) * section.rng.uniform(0.5, 0.8))
        for outline in section.compartments(400, rounding=3)
    ]
    mantle = cv2.blur(section.mask([centre + rim for centre, rim in follicles]), (41, 41))
    germinal = cv2.blur(section.mask([centre + 0.62 * rim for centre, rim in follicles]), (21, 21))
    crowding = cv2.addWeighted(cv2.max(section.noise(45, 195, 35), mantle), 1, germinal, -0.85, 0)
    section.add_nuclei(section.ovals(section.scatter(6.6, crowding), 5.4, 4.8, 125))
    cv2.addWeighted(section.haematoxylin, 1, cv2.subtract(mantle, germinal), 0.07, 0, section.haematoxylin)
    section.add_nuclei(section.ovals(section.scatter(10, germinal), 8.5, 7, 85, hollow=0.3))


def _tumour(section: Section) -> None:
    """Solid nests of large cells with uneven, vesicular nuclei, between thin bands of stroma."""
    _stroma(section)
    nests = cv2.compare(
        cv2.add(section.noise(85, 110, 40), section.noise(22, 20, 7)), np.array(116.0), cv2.CMP_GT
    )
    section.paint(nests, section.noise(7, 18, 6), section.noise(3, 50, 13))
    section.add_nuclei(section.ovals(section.scatter(15, nests), 11.5, 8.5, 92, hollow=0.35))
    section.add_nuclei(section.ovals(section.scatter(60, nests), 13, 9, 90))


def _fat(section: Section) -> None:
    """Large empty cells with thin walls and a few flat nuclei."""
    section.eosin = section.noise(6, 70, 18)
    section.haematoxylin = section.noise(6, 13, 5)
    cells = section.compartments(62, rounding=2)
    shrunk = [cell + (cell.mean(axis=0) - cell) * section.rng.uniform(0.025, 0.07) for cell in cells]
    section.paint(section.mask(shrunk), 1, 5)
    walls = np.array([cell[:2] for cell in cells[::2]])
    angles = np.angle((walls[:, 1] - walls[:, 0]) @ (1, 1j))
    section.add_nuclei(section.ovals(walls[:, 0], 9, 3.6, 130, angles))


PAINTERS: dict[str, Callable[[Section], None]] = {
    "glands": _glands,
    "lymphoid": _lymphoid,
    "stroma": _stroma,
    "tumour": _tumour,
    "fat": _fat,
}
TISSUES = tuple(PAINTERS)
