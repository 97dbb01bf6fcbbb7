"""speech.py wav2vec2|whisper: CTC on padded waveforms, or Whisper with its features on the GPU."""

import sys

import numpy
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

RATE = 16000
kind = sys.argv[1]
noise = numpy.random.default_rng(0).normal(size=12 * RATE).astype("float32")
clips = [{"audio": noise[: (2 + n % 11) * RATE], "labels": [5] * (9 + n % 11)} for n in range(64)]

if kind == "wav2vec2":
    model = transformers.AutoModelForCTC.from_pretrained(kind, ctc_loss_reduction="mean")
    model.freeze_feature_encoder()
    extractor, options = transformers.Wav2Vec2FeatureExtractor(), {"padding": True}
else:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(kind)
    extractor, options = transformers.WhisperFeatureExtractor(), {"device": "cuda"}


def collate(rows):
    waves = [row["audio"] for row in rows]
    batch = extractor(waves, sampling_rate=RATE, return_tensors="pt", **options)
    labels = [torch.tensor(row["labels"]) for row in rows]
    return {**batch, "labels": pad_sequence(labels, batch_first=True, padding_value=-100)}


settings = transformers.TrainingArguments(
    "out", fp16=True, eval_strategy="epoch", remove_unused_columns=False, report_to="none"
)
transformers.Trainer(model, settings, collate, clips, clips[:16]).train()
