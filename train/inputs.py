"""Seeded input files for the programs of the corpus."""

import json
import random
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]


def vocabulary(rng: random.Random) -> Callable[[int], list[str]]:
    """Draws words with the skewed frequencies of a natural language."""
    dictionary = Path("/usr/share/dict/american-english").read_text().split()
    words = rng.sample([word for word in dictionary if word.isascii() and word.isalpha()], 20000)
    cumulative = np.cumsum(1 / np.arange(1, len(words) + 1)).tolist()
    return lambda count: rng.choices(words, cum_weights=cumulative, k=count)


def record(number: int, rng: random.Random, words: Callable[[int], list[str]]) -> Record:
    return {
        "id": number,
        "name": " ".join(words(2)),
        "city": words(1)[0],
        "price": round(rng.lognormvariate(3, 1), 2),
        "active": rng.random() < 0.8,
        "tags": words(rng.randrange(5)),
        "note": " ".join(words(rng.randrange(20))) + rng.choice([".", ".", "!", " é."]),
    }


def as_xml(it: Record) -> str:
    tags = "".join(f"<tag>{tag}</tag>" for tag in it["tags"])
    return (
        f'<record id="{it["id"]}" city="{it["city"]}">\n <name>{it["name"]}</name>'
        f"<price>{it['price']}</price>{tags}\n <note>{it['note']} &amp; more</note></record>\n"
    )


def as_html(it: Record) -> str:
    items = "".join(f"<li><a href='/{tag}'>{tag}</a>" for tag in it["tags"])
    row = f"<table><tr><td align=right>{it['price']}<td><b>{it['city']}</b></table>"
    return f"<div><h2>{it['name']}</h2><p>{it['note']}&nbsp;<ul>{items}</ul>{row}</div>\n"


def as_yaml(it: Record) -> str:
    return (
        f"- id: {it['id']}\n  name: {it['name']} # {it['city']}\n  tags: {it['tags']}\n"
        f"  note: |\n    {it['note']}\n"
    )


def build_file(records: list[Record]) -> str:
    text = "flags = -O2\nrule cc\n  command = cc $flags $extra -c $in -o $out\n"
    for it in records:
        earlier = "".join(f" o/{it['id'] // part}.o" for part in (2, 3, 7) if it["id"])
        text += f"build o/{it['id']}.o: cc{earlier}\n  extra = -D{it['city']} $flags\n"
    return text + "build all: phony" + "".join(f" o/{it['id']}.o" for it in records) + "\n"


def grammar(rng: random.Random) -> str:
    tokens, rules = [f"T{n}" for n in range(150)], [f"r{n}" for n in range(600)]

    def alternative() -> str:
        tail = [rng.choice(rng.choice([tokens, rules])) for _ in range(rng.randrange(5))]
        return " ".join([rng.choice(tokens + rules[:40]), *tail, "{ $$ = $1; }"])

    lines = [f"{rule}: {' | '.join(alternative() for _ in range(5))};\n" for rule in rules]
    return f"%token {' '.join(tokens)}\n%%\n{''.join(lines)}"


def lexer(words: list[str]) -> str:
    rules = "".join(f"'{word}' [0-9]* {{ return {n}; }}\n" for n, word in enumerate(words))
    return f"/*!re2c\n{rules}[a-zA-Z_]+ {{ return -1; }}\n* {{ return -2; }}\n*/\n"


def formula(rng: random.Random, variables: int = 220) -> str:
    """Random 3-SAT at the ratio where it is hardest."""
    clauses = [
        " ".join(str(rng.choice([-n, n])) for n in rng.sample(range(1, variables + 1), 3)) + " 0\n"
        for _ in range(int(variables * 4.3))
    ]
    return f"p cnf {variables} {len(clauses)}\n{''.join(clauses)}"


def write_image(path: Path, rng: np.random.Generator, side: int = 1024) -> None:
    """Detail at every scale, as in a photograph, with some flat patches."""
    cycles = np.fft.fftfreq(side, 1)
    frequencies = np.hypot(*np.meshgrid(cycles, cycles)) + 1 / side
    planes = np.fft.ifft2(np.fft.fft2(rng.normal(size=(4, side, side))) / frequencies**1.3).real
    planes = (planes - planes.mean()) / planes.std()
    pixels = np.clip(128 + 60 * planes[0] + 20 * planes[1:], 30, 220).astype(np.uint8)
    path.write_bytes(f"P6\n{side} {side}\n255\n".encode() + pixels.transpose(1, 2, 0).tobytes())


def write_sound(path: Path, rng: np.random.Generator, rate: int = 44100) -> None:
    """Plucked notes over faint noise."""
    time = np.arange(rate // 4) / rate
    notes = [
        sum(np.sin(2 * np.pi * pitch * n * time) / n for n in range(1, 8)) * np.exp(-9 * time)
        for pitch in 110 * 2 ** (rng.integers(36, size=160) / 12)
    ]
    left = np.concatenate(notes)
    stereo = np.stack([left, 0.6 * left + 0.3 * np.roll(left, 900)], axis=1)
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, rate, 0, "NONE", ""))
        file.writeframes((9000 * stereo + rng.normal(0, 40, stereo.shape)).astype("<i2").tobytes())


def write_all(folder: Path) -> None:
    rng, arrays = random.Random(1), np.random.default_rng(1)
    words = vocabulary(rng)
    records = [record(number, rng, words) for number in range(20000)]
    points = [f"{rng.random()} {rng.random()} {rng.gauss(0, 1)}\n" for _ in range(20000)]
    columns = ("id", "name", "city", "price", "note")
    texts = {
        "text.txt": "".join(f"{' '.join(words(rng.randrange(14)))}.\n" for _ in range(40000)),
        "records.json": json.dumps(records, indent=1),
        "records.csv": "".join(",".join(str(it[key]) for key in columns) + "\n" for it in records),
        "records.xml": f"<records>{''.join(map(as_xml, records))}</records>",
        "records.yaml": "".join(map(as_yaml, records)),
        "page.html": f"<html><title>Records</title><body>{''.join(map(as_html, records[:8000]))}",
        "build.ninja": build_file(records),
        "grammar.y": grammar(rng),
        "lexer.re": lexer(sorted({word.lower() for word in words(1500)})),
        "random.cnf": formula(rng),
        "points.qhull": f"3\n{len(points)}\n{''.join(points)}",
        "points.node": f"{len(points)} 3 0 0\n"
        + "".join(f"{number} {point}" for number, point in enumerate(points)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    write_image(folder / "image.ppm", arrays)
    write_sound(folder / "sound.wav", arrays)
