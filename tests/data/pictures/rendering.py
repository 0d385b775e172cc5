"""Data-set digits rendered again as the drawings and photos that people bring."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

KINDS = ("drawing", "chalk", "transparent", "cropped", "photo", "shadow", "ruled", "table")


def skeleton(mask):
    """Zhang and Suen's thinning."""
    mask = np.pad(mask, 1)
    ring = [(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)]
    while True:
        before = mask.sum()
        for first, second in (((0, 2, 4), (2, 4, 6)), ((0, 2, 6), (0, 4, 6))):
            around = np.stack([np.roll(mask, (-down, -right), (0, 1)) for down, right in ring])
            count, turns = around.sum(0), (~around & np.roll(around, -1, 0)).sum(0)
            open_sides = ~around[list(first)].all(0) & ~around[list(second)].all(0)
            mask &= ~((count >= 2) & (count <= 6) & (turns == 1) & open_sides)
        if mask.sum() == before:
            return mask


def strokes(digit, size, rng):
    """The digit's ink, `size` pixels on its longer side: as it was written, or traced with a thin pen."""
    mask = np.asarray(Image.fromarray(digit.astype(np.float32)).resize((112, 112), Image.Resampling.BICUBIC)) > 0.45
    ink = Image.fromarray(mask).convert("L")
    if rng.random() < 0.6:
        ink, radius = Image.new("L", (456, 456)), rng.uniform(2.5, 8)
        pen = ImageDraw.Draw(ink)
        for y, x in 4 * np.argwhere(skeleton(mask)):
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=255)
    ink = ink.crop(ink.getbbox())
    return ImageOps.contain(ink, (size, size))


def render(digit, kind, rng, folder):
    """Save the digit (0–1, ink is 1) as a picture of this kind, and return its path."""
    width, height = (int(side) for side in rng.integers(200, 900, 2))
    ink = strokes(digit, int(min(width, height) * rng.uniform(0.3, 0.8)), rng)
    if kind != "cropped":
        page = Image.new("L", (width, height))
        room = np.array(page.size) - ink.size
        page.paste(ink, tuple(int(at) for at in room * rng.uniform(0.15, 0.85, 2)))
        ink = page
    return save_as(ink, kind, rng, folder)


def save_as(ink, kind, rng, folder):
    path = folder / f"{kind}.png"
    colour = tuple(int(value) for value in rng.integers(0, 110, 3))
    if kind == "transparent":
        picture = Image.new("RGBA", ink.size, "white" if rng.random() < 0.3 else colour)
        picture.putalpha(ink)
    elif kind in ("drawing", "cropped"):
        picture = ImageOps.colorize(ink, "white", colour)
    elif kind == "chalk":
        picture = ImageOps.colorize(ink, colour, "white")
    else:
        return photograph(ink, colour, kind, rng, path.with_suffix(".jpg"))
    picture.save(path, compress_level=1)
    return path


def photograph(ink, colour, kind, rng, path):
    """Grey paper in uneven light, blurred, noisy, compressed, and stored sideways with an EXIF orientation."""
    paper = Image.new("RGB", ink.size, tuple(int(value) for value in rng.uniform(170, 240) + rng.uniform(-12, 12, 3)))
    if kind == "ruled":
        for y in range(int(rng.integers(40)), ink.height, int(rng.integers(35, 90))):
            ImageDraw.Draw(paper).line((0, y, ink.width, y + rng.integers(-4, 5)), fill=(140, 160, 200), width=2)
    paper.paste(colour, mask=ink)
    if kind == "table":
        wood = tuple(int(value) for value in rng.uniform(30, 110) * np.array([1, 0.8, 0.6]))
        paper = ImageOps.expand(paper, int(min(ink.size) * rng.uniform(0.05, 0.3)), wood)
        paper = paper.rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR, fillcolor=wood)
    y, x = np.mgrid[: paper.height, : paper.width].astype(np.float32) / max(paper.size)
    across = (x - x.mean()) * np.cos(angle := rng.uniform(0, 2 * np.pi)) + (y - y.mean()) * np.sin(angle)
    light = 0.9 + rng.uniform(0, 0.4) * across
    if kind == "shadow":
        light *= 1 - rng.uniform(0.1, 0.22) * (1 + np.tanh((across - rng.uniform(-0.2, 0.2)) * rng.uniform(15, 80)))
    pixels = np.asarray(paper.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.2)))) * light[..., None]
    pixels += rng.uniform(1, 6) * rng.standard_normal((*light.shape, 1), dtype=np.float32)
    orientation, turn = [(1, 0), (3, 180), (6, 90), (8, 270)][rng.integers(4)]
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).rotate(turn, expand=True)
    picture.save(path, quality=int(rng.integers(60, 95)), exif=exif)
    return path


def render_line(digits, kind, rng, folder, gap=(0.08, 0.5)):
    """Save the digits side by side, with gaps in this range of their height, and return the path."""
    size, thin, inks = int(rng.integers(60, 160)), rng.integers(2**32), []
    for digit in digits:  # one pen writes them all
        ink = strokes(digit, size, np.random.default_rng(thin))
        height = round(size * rng.uniform(0.85, 1.1))
        inks.append(ink.resize((max(2, round(ink.width * height / max(ink.size))), height)))
    page, left = Image.new("L", (size * 2 * len(inks), size * 2)), 0
    for ink in inks:
        page.paste(255, (left, int(size * rng.uniform(0.2, 0.35))), ink)
        left += ink.width + round(size * rng.uniform(*gap))
    page = page.crop(page.getbbox())
    if kind != "cropped":
        page = ImageOps.expand(page, tuple(int(size * share) for share in rng.uniform(0.3, 2, 4)))
    return save_as(page, kind, rng, folder)
