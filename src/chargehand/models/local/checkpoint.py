"""Translates a checkpoint's configuration and tokenizer into GGUF metadata."""

import json
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, TokenType

from chargehand.contracts.errors import ConfigError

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
