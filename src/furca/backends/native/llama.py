"""The Llama architecture, which Mistral, Qwen2 and Qwen3 share up to biases and norms."""

import math

import numpy as np

from furca.backends.native.config import Config
from furca.backends.native.graph import Graph, Value

EMBEDDINGS = "model.embed_tokens"
HEAD = "lm_head"


def describe(g: Graph, c: Config) -> None:
    x = g.embed(EMBEDDINGS, c.vocabulary_size, c.width)
    angles = g.angles(c.rotary.frequencies.astype(np.float32), c.rotary.scale)
    for index in range(c.layers):
        layer = f"model.layers.{index}"
        normed = g.rms_norm(x, f"{layer}.input_layernorm", c.epsilon)
        x = g.add(x, _attention(g, c, normed, angles, f"{layer}.self_attn"))
        normed = g.rms_norm(x, f"{layer}.post_attention_layernorm", c.epsilon)
        x = g.add(x, _mlp(g, c, normed, f"{layer}.mlp"))
    x = g.rms_norm(x, "model.norm", c.epsilon)
    g.linear(x, EMBEDDINGS if c.tied_embeddings else HEAD, c.vocabulary_size, sensitive=True)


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


def _mlp(g: Graph, c: Config, x: Value, name: str) -> Value:
    gate = g.linear(x, f"{name}.gate_proj", c.mlp_width, bias=c.mlp_bias)
    up = g.linear(x, f"{name}.up_proj", c.mlp_width, bias=c.mlp_bias)
    return g.linear(g.silu_multiply(gate, up), f"{name}.down_proj", c.width, bias=c.mlp_bias)
