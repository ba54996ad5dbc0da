"""Reads config.json for the Llama family: Llama, Mistral, Qwen2 and Qwen3."""

from dataclasses import dataclass
from pathlib import Path

from furca import _core
from furca.backends.native.options import Options
from furca.backends.native.rotary import Rotary, read_rotary
from furca.core.errors import UnsupportedError
from furca.store.text_files import read_json


@dataclass(frozen=True, kw_only=True)
class _Family:
    """How a family differs from Llama, and the defaults that its configs may leave out."""

    architecture: str
    context: int
    key_heads: int | None = None
    head_size: int | None = None
    qkv_bias: bool = False
    qk_norm: bool = False
    bias_options: tuple[str, ...] = ()


_FAMILIES = {
    "llama": _Family(
        architecture="LlamaForCausalLM", context=2048, bias_options=("attention_bias", "mlp_bias")
    ),
    "mistral": _Family(architecture="MistralForCausalLM", context=131072, key_heads=8),
    "qwen2": _Family(architecture="Qwen2ForCausalLM", context=32768, qkv_bias=True),
    "qwen3": _Family(
        architecture="Qwen3ForCausalLM",
        context=32768,
        head_size=128,
        qk_norm=True,
        bias_options=("attention_bias",),
    ),
}

# Options of related architectures, which would change the result if they were on.
_MUST_BE_OFF = (
    "attn_logit_softcapping",
    "clip_qkv",
    "dual_chunk_attention_config",
    "final_logit_softcapping",
    "rope_interleaved",
    "use_mrope",
)

# Options that have no effect on what a model computes at inference.
HARMLESS = frozenset(
    """
    _attn_implementation _attn_implementation_autoset _flash_attn_2_enabled _from_model_config
    _name_or_path attention_dropout attn_implementation bos_token_id dtype eos_token_id
    gradient_checkpointing initializer_range is_llama_config max_sequence_length max_window_layers
    output_attentions output_hidden_states pad_token_id pretraining_tp return_dict sep_token_id
    tokenizer_class torch_dtype transformers.js_config transformers_version unk_token_id
    unsloth_fixed unsloth_version use_cache
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True, kw_only=True)
class Config:
    family: str
    vocabulary_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    epsilon: float
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    qk_norm: bool
    tied_embeddings: bool
    rotary: Rotary
    context: int
    unknown_options: tuple[str, ...]


def read_config(folder: Path) -> Config:
    path = folder / "config.json"
    options = Options(read_json(path), str(path))
    name, family = _read_family(options, path)
    width, heads = (
        whole_blocks(options, "hidden_size"),
        options.count("num_attention_heads", most=4096),
    )
    absent_key_heads = family.key_heads if options.raw("num_key_value_heads", 0) == 0 else None
    key_heads = options.count("num_key_value_heads", absent_key_heads or heads)
    if heads % key_heads or heads // key_heads > _core.MAX_GROUP:
        raise options.unsupported(
            "num_key_value_heads",
            f"it must divide the {heads} heads into groups of at most {_core.MAX_GROUP}",
        )
    head_size = options.count("head_dim", family.head_size or max(width // heads, 1))
    if head_size % _core.BLOCK or head_size > _core.MAX_HEAD_SIZE:
        raise UnsupportedError(
            f"{path} gives a head size (head_dim) of {head_size}, but Furca supports only "
            f"multiples of {_core.BLOCK} up to {_core.MAX_HEAD_SIZE}."
        )
    layers = options.count("num_hidden_layers", most=1024)
    rotary = read_rotary(
        options, head_size, options.count("max_position_embeddings", family.context)
    )
    bias = {key: options.flag(key, False) for key in family.bias_options}
    # Converters leave these keys in families that have no such option. Agreeing, they are no news.
    for key, built_in in {"attention_bias": family.qkv_bias, "mlp_bias": False}.items():
        if key not in bias:
            options.accept(key, built_in)
    window = _read_window(options, name, layers)
    return Config(
        family=name,
        vocabulary_size=options.count("vocab_size", most=_core.MAX_VOCABULARY),
        width=width,
        mlp_width=whole_blocks(options, "intermediate_size"),
        layers=layers,
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        epsilon=options.number("rms_norm_eps", 1e-6),
        qkv_bias=family.qkv_bias or bias.get("attention_bias", False),
        output_bias=bias.get("attention_bias", False),
        mlp_bias=bias.get("mlp_bias", False),
        qk_norm=family.qk_norm,
        tied_embeddings=options.flag("tie_word_embeddings", False),
        rotary=rotary,
        context=min(rotary.context, window or rotary.context),
        unknown_options=tuple(options.unread(HARMLESS)),
    )


def _read_family(options: Options, path: Path) -> tuple[str, _Family]:
    name = options.raw("model_type")
    if not isinstance(name, str) or name not in _FAMILIES:
        raise UnsupportedError(
            f"{path} describes the architecture {name!r} ({options.raw('architectures')}), which "
            f"Furca does not support. It runs {', '.join(_FAMILIES)}, and embeds with bert."
        )
    family = _FAMILIES[name]
    options.require("architectures", [family.architecture])
    options.require("hidden_act", "silu", "swish")
    options.require("is_causal", True)
    if options.has("quantization_config"):
        raise options.unsupported("quantization_config", "use the unquantised model, with --quant")
    for key in _MUST_BE_OFF:
        options.require(key, False)
    return name, family


def whole_blocks(options: Options, key: str) -> int:
    width = options.count(key)
    if width % _core.BLOCK:
        raise options.unsupported(key, f"it must be a multiple of {_core.BLOCK}")
    return width


def _read_window(options: Options, family: str, layers: int) -> int | None:
    """The sliding window, if any layer has one. Within it, such a layer sees every key."""
    kinds = options.raw("layer_types")
    if kinds is not None and not (
        isinstance(kinds, list) and all(k in ("full_attention", "sliding_attention") for k in kinds)
    ):
        raise options.unsupported("layer_types")
    if family.startswith("qwen"):
        full_layers = options.raw("max_window_layers", 28)
        all_full = isinstance(full_layers, int) and full_layers >= layers
        slides = "sliding_attention" in kinds if kinds else not all_full
        if not (options.flag("use_sliding_window", False) and slides):
            options.raw("sliding_window")
            return None
    if options.raw("sliding_window", None if family == "llama" else 4096) is None:
        return None
    return options.count("sliding_window", 4096)
