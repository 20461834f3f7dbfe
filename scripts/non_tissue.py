"""Seeded pictures of things that are not tissue, for measuring how often a query is called foreign."""

import string

import cv2
import numpy as np


def noise(random, side):
    """White, pink or brown noise: grey, in any colours, or in those of haematoxylin and eosin."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side))) + 1 / side
    spectrum = np.fft.fft2(random.normal(size=(3, side, side))) / frequency ** random.choice([0, 1, 1, 1.5])
    planes = np.moveaxis(np.fft.ifft2(spectrum).real, 0, -1)
    planes = (planes - planes.mean((0, 1))) / planes.std() * random.uniform(15, 45)
    mean = [(128, 128, 128), (215, 150, 195)][random.integers(2)]
    return np.clip(planes[..., : random.choice([1, 3])] + mean, 0, 255).astype(np.uint8)


def text(random, side):
    """A page of made-up words, dark on light or light on dark."""
    paper, ink = random.permutation([random.integers(225, 256, 3), random.integers(0, 110, 3)]).tolist()
    page, size = np.full((side, side, 3), paper, np.uint8), random.uniform(0.4, 1.2)
    for y in range(20, side, round(size * random.uniform(26, 40))):
        line = "".join(random.choice(list(string.ascii_letters + " " * 10), 120))
        cv2.putText(page, line, (4, y), int(random.integers(4)), size, ink, 1, cv2.LINE_AA)
    return page


def fluorescence(random, field):
    """Simulated from a field of tissue: its nuclei glow blue and its stroma green or red, on black."""
    density = -np.log((field + 1.0) / 256)
    nuclei, stroma = density[..., 0], np.maximum(density[..., 1] - density[..., 0], 0)
    glow = np.zeros(field.shape)
    glow[..., 2], glow[..., random.integers(2)] = (nuclei / nuclei.max()) ** 1.5, stroma / stroma.max()
    return np.clip(glow * random.uniform(200, 400) + random.normal(6, 3, glow.shape), 0, 255).astype(np.uint8)


def photograph(random, photo, side):
    """A square of a photograph, from half of its height to all of it."""
    size = round(min(photo.shape[:2]) * random.uniform(0.5, 1))
    y, x = random.integers(np.array(photo.shape[:2]) - size + 1)
    return cv2.resize(photo[y : y + size, x : x + size], (side, side), interpolation=cv2.INTER_CUBIC)
