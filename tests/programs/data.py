"""Small data sets in the programs' own formats. Lengths vary, as real ones do."""

import json
import random

from PIL import Image

SAMPLES = 200
IMAGES = 48


def _words(count):
    return " ".join(["word"] * count)


def _turn(role, text):
    return [{"role": role, "content": text}]


def write_rows(folder, rows):
    """As `load_dataset` reads a folder."""
    folder.mkdir(exist_ok=True)
    for split, part in (("train", rows), ("test", rows[:16])):
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))


def write_texts(folder, chance):
    pairs = [
        (_words(chance.randint(10, 100)), _words(chance.randint(20, 400))) for _ in range(SAMPLES)
    ]
    chats = [(_turn("user", asked), _turn("assistant", said)) for asked, said in pairs]
    short = _turn("assistant", _words(9))
    write_rows(folder / "texts", [{"text": f"{asked} {said}"} for asked, said in pairs])
    write_rows(folder / "chats", [{"messages": asked + said} for asked, said in chats])
    write_rows(folder / "prompts", [{"prompt": asked} for asked, _ in chats])
    write_rows(
        folder / "pairs", [{"prompt": x, "chosen": said, "rejected": short} for x, said in chats]
    )
    write_rows(
        folder / "verdicts",
        [{"prompt": x, "completion": said, "label": chance.random() < 0.5} for x, said in chats],
    )
    instructions = [{"instruction": asked, "input": "", "output": said} for asked, said in pairs]
    (folder / "instructions.json").write_text(json.dumps(instructions))
    listed = {"instructions": {"file_name": "instructions.json"}}
    (folder / "dataset_info.json").write_text(json.dumps(listed))  # for LLaMA-Factory


def write_images(folder, chance):
    """In a folder for each class, with YOLO's boxes and with captions."""
    captions = ["filepath\ttitle"]
    for number in range(IMAGES):
        kind = number % 2
        image, boxes = (folder / part / str(kind) for part in ("images", "labels"))
        image.mkdir(parents=True, exist_ok=True)
        boxes.mkdir(parents=True, exist_ok=True)
        size = chance.choice([(320, 240), (240, 320), (448, 448)])
        Image.new("RGB", size, tuple(chance.randbytes(3))).save(image / f"{number}.jpg")
        centres = [chance.uniform(0.2, 0.8) for _ in range(chance.randint(1, 8))]
        (boxes / f"{number}.txt").write_text("".join(f"{kind} {x} {x} 0.3 0.2\n" for x in centres))
        captions.append(f"images/{kind}/{number}.jpg\t{_words(chance.randint(3, 20))}")
    (folder / "captions.tsv").write_text("\n".join(captions))


def write_all(folder):
    write_texts(folder, random.Random(0))
    write_images(folder, random.Random(0))
