"""Conversion, on a checkpoint small enough to write here."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader, dequantize, quantize

from chargehand.contracts.errors import ConfigError
from chargehand.models.local import quantize as q4k
from chargehand.models.local.download import explain_download_error, prepare
from chargehand.models.local.source import locate

CONFIG = {
    "model_type": "llama",
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "vocab_size": 8,
    "tie_word_embeddings": True,
}
LAYER = ["input_layernorm", "post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
LAYER += [f"self_attn.{letter}_proj" for letter in "qkvo"]


def checkpoint(folder, **changes):
    """Each row of each tensor is filled with its own index."""
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}}
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages }}"}))
    names = ["embed_tokens", "norm", *(f"layers.0.{name}" for name in LAYER)]
    header = {
        f"model.{name}.weight": {"dtype": "F32", "shape": [8, 8], "data_offsets": [256 * n, 256 * (n + 1)]}
        for n, name in enumerate(names)
    }
    head, data = json.dumps(header).encode(), np.arange(8, dtype="<f4").repeat(8).tobytes() * len(names)
    (folder / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + data)
    return locate(str(folder))


def converted(source):
    prepare(source, lambda *_: None)
    return {tensor.name: tensor.data for tensor in GGUFReader(source.target).tensors}


def test_only_the_rotated_rows_are_interleaved(tmp_path):
    tensors = converted(checkpoint(tmp_path))
    assert tensors["blk.0.attn_k.weight"][:, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]
    assert tensors["blk.0.attn_v.weight"][:, 0].tolist() == list(range(8))


def test_llama3_scaling_stretches_only_slow_frequencies(tmp_path):
    rope = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}
    source = checkpoint(tmp_path, rope_scaling={"rope_type": "llama3", **rope})
    assert converted(source)["rope_freqs.weight"].tolist() == [1, 8]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_scaling": {"type": "yarn"}}, "yarn"),
        ({"model_type": "smollm3", "no_rope_layers": [0]}, "without RoPE"),
        ({"num_hidden_layers": 2}, "incomplete"),
    ],
)
def test_what_would_convert_wrongly_is_refused(tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        converted(checkpoint(tmp_path, **changes))


def test_truncated_weights(tmp_path):
    source = checkpoint(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(ConfigError, match=r"model\.safetensors is damaged"):
        converted(source)


def test_a_full_disk(tmp_path, monkeypatch):
    source = checkpoint(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(OSError) as caught:
        converted(source)
    assert "The disk is too full" in explain_download_error(caught.value, source)


def test_an_interrupted_conversion_leaves_no_file(tmp_path):
    def interrupt(*_):
        raise SystemExit

    source = checkpoint(tmp_path)
    with pytest.raises(SystemExit):
        prepare(source, interrupt)
    assert {file.suffix for file in Path(source.target).parent.iterdir()} <= {".lock"}


def test_q4k_decodes_closer_to_the_weights_than_q4_0():
    rows = np.random.default_rng(0).normal(0, 0.05, (8, 512)).astype(np.float32)
    rows[0] = 0
    ours = dequantize(q4k.encode(rows), GGMLQuantizationType.Q4_K)
    plain = dequantize(quantize(rows, GGMLQuantizationType.Q4_0), GGMLQuantizationType.Q4_0)
    assert np.linalg.norm(ours - rows) < 0.9 * np.linalg.norm(plain - rows)
    assert not ours[0].any()
