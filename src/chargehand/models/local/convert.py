"""Writes a Llama or SmolLM3 checkpoint, with its configuration and tokenizer, as a quantised GGUF file."""

import errno
import json
import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_VERSION, GGUFWriter, TokenType, quant_shape_to_byte_shape, quantize
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray

from chargehand.contracts.errors import ConfigError
from chargehand.models.local.quantize import BLOCK, encode
from chargehand.models.local.tensors import Tensor, read_tensors

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|"
    r"\s+(?!\S)|\s+"
)
# llama.cpp has its pre-tokenizers built in, and a file can only name one.
_PRE_TOKENIZERS = {
    (_LLAMA3_WORDS, "ByteLevel"): "llama-bpe",
    ("Digits", "ByteLevel"): "smollm",
    ("ByteLevel",): "gpt-2",
}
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


class Checkpoint:
    """All of a model but its weights. Making one refuses what can't be converted faithfully."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name
        self.config = self._read("config.json")
        self.architecture = str(self.config.get("model_type"))
        self.rope = self.config.get("rope_parameters") or self.config.get("rope_scaling") or {}
        self.rope_type = self.rope.get("rope_type") or self.rope.get("type") or "default"
        self._check_architecture()
        self._tokenizer = self._read("tokenizer.json")
        self._settings = self._read("tokenizer_config.json")
        self._pre_tokenizer = self._name_pre_tokenizer()
        self._template = self._read_template()

    @property
    def heads(self) -> int:
        return int(self.config["num_attention_heads"])

    @property
    def head_size(self) -> int:
        return int(self.config.get("head_dim") or self.config["hidden_size"] // self.heads)

    @property
    def rope_base(self) -> float:
        return float(self.rope.get("rope_theta") or self.config.get("rope_theta", 10_000))

    def unsupported(self, what: str) -> ConfigError:
        return ConfigError(
            f"{self.name} can't be converted: it has {what}. Only chat models of the Llama and SmolLM3 "
            "architectures are. Name a GGUF of it, as in local:OWNER/REPO-GGUF:Q4_K_M or local:FILE.gguf."
        )

    def describe(self, writer: GGUFWriter) -> None:
        config = self.config
        writer.add_name(self.name)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(config.get("num_key_value_heads") or self.heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(self.rope_base)
        self._describe_vocabulary(writer)

    def _describe_vocabulary(self, writer: GGUFWriter) -> None:
        model, added = self._tokenizer["model"], self._tokenizer.get("added_tokens", [])
        tokens = [f"[PAD{index}]" for index in range(self.config["vocab_size"])]
        types = [TokenType.UNUSED] * len(tokens)
        for text, index in model["vocab"].items():
            tokens[index], types[index] = text, TokenType.NORMAL
        for token in added:
            tokens[token["id"]] = token["content"]
            types[token["id"]] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pre_tokenizer)
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
        for role, add in (("bos", writer.add_bos_token_id), ("eos", writer.add_eos_token_id)):
            token = self._settings.get(f"{role}_token")
            if token:
                add(tokens.index(token if isinstance(token, str) else token["content"]))
            elif isinstance(index := self.config.get(f"{role}_token_id"), int):
                add(index)
        writer.add_add_bos_token(False)  # a chat template that wants one writes it
        writer.add_chat_template(self._template)

    def _check_architecture(self) -> None:
        if self.architecture not in ("llama", "smollm3"):
            raise self.unsupported(f'the architecture "{self.architecture}"')
        if self.rope_type not in ("default", "llama3"):
            raise self.unsupported(f'"{self.rope_type}" RoPE scaling')
        if self.config.get("hidden_act", "silu") != "silu":
            raise self.unsupported(f'the activation "{self.config["hidden_act"]}"')
        # llama.cpp leaves RoPE out of every fourth layer of a SmolLM3, and can't be told otherwise.
        layers = self.config.get("no_rope_layers") or []
        if any(bool(rotated) != (number % 4 != 0) for number, rotated in enumerate(layers, 1)):
            raise self.unsupported("an unusual pattern of layers without RoPE")

    def _name_pre_tokenizer(self) -> str:
        root = self._tokenizer.get("pre_tokenizer") or {}
        steps = tuple(
            step.get("pattern", {}).get("Regex") or step.get("type") for step in root.get("pretokenizers", [root])
        )
        if self._tokenizer.get("model", {}).get("type") != "BPE" or steps not in _PRE_TOKENIZERS:
            raise self.unsupported("a tokenizer other than the byte-level ones of Llama 3, SmolLM and GPT-2")
        return _PRE_TOKENIZERS[steps]

    def _read_template(self) -> str:
        file = self.folder / "chat_template.jinja"
        template = file.read_text("utf-8") if file.is_file() else self._settings.get("chat_template")
        if isinstance(template, list):
            template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
        if not template:
            raise self.unsupported("no chat template")
        return str(template)

    def _read(self, name: str) -> dict[str, Any]:
        file = self.folder / name
        if not file.is_file():
            raise self.unsupported(f"no {name}")
        try:
            return dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{file.resolve()} is damaged. Delete it and download it again.") from error


def convert(checkpoint: Checkpoint, target: Path, progress: Callable[[int, int], None]) -> None:
    """Writes the GGUF file. `progress` is called with the bytes written and the bytes in all."""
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
    return Format.Q4_K if large and bulk and tensor.shape[-1] % BLOCK == 0 else Format.Q8_0


def _encode(name: str, tensor: Tensor, format: Format, head_size: int) -> NDArray[np.generic]:
    rotated = name.endswith(("attn_q.weight", "attn_k.weight"))
    heads = (tensor.rows(start, head_size) for start in range(0, tensor.shape[0], head_size))
    if rotated:
        heads = (interleave(rows) for rows in heads)
    return np.concatenate([encode(rows) if format == Format.Q4_K else quantize(rows, format) for rows in heads])


def _rope_stretch(checkpoint: Checkpoint) -> NDArray[np.float32]:
    """Llama 3's divisor for each frequency: 1 for the fast ones, `factor` for the slow, and a blend between."""
    rope, size = checkpoint.rope, checkpoint.head_size
    turns = rope["original_max_position_embeddings"] / (
        2 * np.pi * checkpoint.rope_base ** (np.arange(0, size, 2) / size)
    )
    kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)
