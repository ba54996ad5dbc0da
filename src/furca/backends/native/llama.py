"""The Llama architecture, which Mistral, Qwen2 and Qwen3 share up to biases and norms."""

import math

import numpy as np

from furca.backends.native.config import Config
from furca.backends.native.graph import Graph, Value

EMBEDDINGS = "model.embed_tokens"
HEAD = "lm_head"


def describe(g: Graph, c: Config) -> None:
    x = g.point("embeddings", g.embed(EMBEDDINGS, c.vocabulary_size, c.width), "residual")
    angles = g.angles(c.rotary.frequencies.astype(np.float32), c.rotary.scale)
    for index in range(c.layers):
        layer, at = f"model.layers.{index}", f"layers.{index}"
        normed = g.rms_norm(x, f"{layer}.input_layernorm", c.epsilon)
        mixed = _attention(g, c, normed, angles, f"{layer}.self_attn")
        x = g.add(x, g.point(f"{at}.attention.output", mixed, "residual"))
        normed = g.rms_norm(x, f"{layer}.post_attention_layernorm", c.epsilon)
        x = g.add(x, _mlp(g, c, normed, f"{layer}.mlp", f"{at}.mlp"))
        g.point(f"{at}.residual", x, "residual")
    x = g.point("final_norm", g.rms_norm(x, "model.norm", c.epsilon))
    head = EMBEDDINGS if c.tied_embeddings else HEAD
    g.point("logits", g.linear(x, head, c.vocabulary_size, sensitive=True), "logits")


def _attention(g: Graph, c: Config, x: Value, angles: Value, name: str) -> Value:
    key_width = c.key_heads * c.head_size
    q = g.linear(x, f"{name}.q_proj", c.heads * c.head_size, bias=c.qkv_bias)
    k = g.linear(x, f"{name}.k_proj", key_width, bias=c.qkv_bias, sensitive=True)
    v = g.linear(x, f"{name}.v_proj", key_width, bias=c.qkv_bias, sensitive=True)
    if c.qk_norm:
        q = g.rms_norm(q, f"{name}.q_norm", c.epsilon, c.head_size)
        k = g.rms_norm(k, f"{name}.k_norm", c.epsilon, c.head_size)
    q, k = g.rotate(q, angles), g.rotate(k, angles)
    mixed = g.attention(q, k, v, c.head_size, scale=1 / math.sqrt(c.head_size))
    return g.linear(mixed, f"{name}.o_proj", c.width, bias=c.output_bias)


def _mlp(g: Graph, c: Config, x: Value, name: str, at: str) -> Value:
    gate = g.linear(x, f"{name}.gate_proj", c.mlp_width, bias=c.mlp_bias)
    up = g.linear(x, f"{name}.up_proj", c.mlp_width, bias=c.mlp_bias)
    hidden = g.point(f"{at}.hidden", g.silu_multiply(gate, up))
    output = g.linear(hidden, f"{name}.down_proj", c.width, bias=c.mlp_bias)
    return g.point(f"{at}.output", output, "residual")
