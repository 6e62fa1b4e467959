"""Writes OpenAI's whisper-tiny, from Hugging Face, as a model file of whisper.cpp at the given path."""

import json
import os
import struct
import sys
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from safetensors.numpy import load

SIZES = """vocab_size max_source_positions d_model encoder_attention_heads encoder_layers max_target_positions
d_model decoder_attention_heads decoder_layers num_mel_bins"""
# Applied in order.
NAMES = {
    "model.": "",
    "layers.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def fetch(name):
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    with urlopen(f"{hub}/openai/whisper-tiny/resolve/main/{name}") as response:
        return response.read()


def numbers(*values):
    return struct.pack(f"<{len(values)}i", *values)


config = json.loads(fetch("config.json"))
filters = np.array(json.loads(fetch("preprocessor_config.json"))["mel_filters"], np.float32)
vocabulary = json.loads(fetch("vocab.json"))
parts = [numbers(0x67676D6C, *[config[key] for key in SIZES.split()], 1, *filters.shape), filters.tobytes()]

# Tokens are written with a printable character for each byte.
plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
others = [byte for byte in range(256) if byte not in plain]
byte_of = {chr(byte): byte for byte in plain} | {chr(256 + nth): byte for nth, byte in enumerate(others)}
parts.append(numbers(len(vocabulary)))
for token in sorted(vocabulary, key=vocabulary.get):
    parts += [numbers(len(token)), bytes(byte_of[it] for it in token)]

for original, stored in load(fetch("model.safetensors")).items():
    name = original
    for old, new in NAMES.items():
        name = name.replace(old, new)
    is_half = stored.ndim > 1 and "positional" not in name
    tensor = stored.reshape(-1, 1) if name.endswith(("conv1.bias", "conv2.bias")) else stored
    if original.startswith("model."):
        head = numbers(tensor.ndim, len(name), is_half, *tensor.shape[::-1])
        parts += [head, name.encode(), tensor.astype(np.float16 if is_half else np.float32).tobytes()]

Path(sys.argv[1]).write_bytes(b"".join(parts))
