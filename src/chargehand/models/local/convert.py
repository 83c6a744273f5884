"""Writes a Llama or SmolLM3 checkpoint as a quantised GGUF file."""

import errno
import math
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_VERSION, GGUFWriter, quant_shape_to_byte_shape, quantize
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray

from chargehand.contracts.errors import ConfigError
from chargehand.models.local import q4k
from chargehand.models.local.checkpoint import Checkpoint
from chargehand.models.local.weights import Tensor, read_tensors

_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
# Smaller models lose too much at four bits, and are quick enough at eight.
_FOUR_BIT_PARAMETERS = 1_000_000_000


def convert(checkpoint: Checkpoint, target: Path, progress: Callable[[int, int], None]) -> None:
    """`progress` is told the bytes written and the bytes in all."""
    tensors = _rename(checkpoint, read_tensors(checkpoint.folder))
    large = sum(math.prod(tensor.shape) for tensor in tensors.values()) >= _FOUR_BIT_PARAMETERS
    formats = {name: _format(name, tensor, large) for name, tensor in tensors.items()}
    shapes = {name: quant_shape_to_byte_shape(tensor.shape, formats[name]) for name, tensor in tensors.items()}
    total = sum(math.prod(shape) for shape in shapes.values())
    if shutil.disk_usage(target.parent).free < total:
        raise OSError(errno.ENOSPC, f"{total / 1e9:.1f} GB are needed", str(target))

    writer = GGUFWriter(target, checkpoint.architecture)
    checkpoint.describe(writer)
    writer.add_quantization_version(GGML_QUANT_VERSION)
    for name, shape in shapes.items():
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), formats[name])
    stretch = _rope_stretch(checkpoint) if checkpoint.rope_type == "llama3" else None
    if stretch is not None:
        writer.add_tensor_info("rope_freqs.weight", stretch.shape, stretch.dtype, stretch.nbytes)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done = 0
        for name, tensor in tensors.items():
            data = _encode(name, tensor, formats[name], checkpoint.head_size)
            writer.write_tensor_data(data)
            done += data.nbytes
            progress(done, total)
        if stretch is not None:
            writer.write_tensor_data(stretch)
    finally:
        writer.close()


def interleave(head: NDArray[np.float32]) -> NDArray[np.float32]:
    """Transformers rotates a head's row i with row i + half; llama.cpp rotates neighbours."""
    paired = np.empty_like(head)
    paired[0::2], paired[1::2] = np.split(head, 2)
    return paired


def _rename(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    if not checkpoint.config.get("tie_word_embeddings", checkpoint.architecture == "smollm3"):
        names["lm_head"] = "output"
    for layer in range(checkpoint.config["num_hidden_layers"]):
        names |= {f"model.layers.{layer}.{old}": f"blk.{layer}.{new}" for old, new in _LAYER_NAMES.items()}
    names = {f"{old}.weight": f"{new}.weight" for old, new in names.items()}
    for name in tensors:
        if name not in names and not name.endswith(("lm_head.weight", ".inv_freq")):
            raise checkpoint.unsupported(f'a tensor "{name}"')
    for name in names:
        if name not in tensors:
            raise ConfigError(f'{checkpoint.name} is incomplete: no file holds "{name}". Download it again.')
    return {new: tensors[old] for old, new in names.items()}


def _format(name: str, tensor: Tensor, large: bool) -> Format:
    if len(tensor.shape) == 1 or tensor.shape[-1] % 32:
        return Format.F32
    # The embeddings and the attention values suffer most from rounding, and are little of the work.
    bulk = name.startswith("blk.") and "attn_v" not in name
    return Format.Q4_K if large and bulk and tensor.shape[-1] % q4k.BLOCK == 0 else Format.Q8_0


def _encode(name: str, tensor: Tensor, format: Format, head_size: int) -> NDArray[np.generic]:
    rotated = name.endswith(("attn_q.weight", "attn_k.weight"))
    heads = (tensor.rows(start, head_size) for start in range(0, tensor.shape[0], head_size))
    if rotated:
        heads = (interleave(rows) for rows in heads)
    return np.concatenate([q4k.encode(rows) if format == Format.Q4_K else quantize(rows, format) for rows in heads])


def _rope_stretch(checkpoint: Checkpoint) -> NDArray[np.float32]:
    """Llama 3's divisor for each frequency: 1 for the fast ones, `factor` for the slow, and a blend between."""
    rope, size = checkpoint.rope, checkpoint.head_size
    turns = rope["original_max_position_embeddings"] / (
        2 * np.pi * checkpoint.rope_base ** (np.arange(0, size, 2) / size)
    )
    kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)
