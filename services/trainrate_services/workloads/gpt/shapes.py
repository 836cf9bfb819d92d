"""The models' shapes, under the names that transformers' configurations give them."""

from typing import Literal, NamedTuple


class Shape(NamedTuple):
    #: Which of transformers' classes builds it.
    model_type: str
    vocab_size: int
    max_position_embeddings: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    #: Of the MLP, or of each expert.
    intermediate_size: int
    tie_word_embeddings: bool = False
    num_experts: int = 0
    num_experts_per_tok: int = 0
    #: Where it is not the hidden size over the heads.
    head_dim: int = 0


def _gpt2(vocabulary: int, positions: int, width: int, layers: int, heads: int) -> Shape:
    return Shape("gpt2", vocabulary, positions, width, layers, heads, heads, 4 * width, True)


SHAPES = {
    "gpt2_tiny": _gpt2(512, 128, 32, 2, 2),
    "gpt2_mini": _gpt2(50_257, 1024, 256, 4, 4),
    "gpt2": _gpt2(50_257, 1024, 768, 12, 12),
    "gpt2_medium": _gpt2(50_257, 1024, 1024, 24, 16),
    "gpt2_large": _gpt2(50_257, 1024, 1280, 36, 20),
    "gpt2_xl": _gpt2(50_257, 1024, 1600, 48, 25),
    "llama_tiny": Shape("llama", 512, 128, 32, 2, 4, 2, 96),
    "llama_1b": Shape("llama", 128_256, 131_072, 2048, 16, 32, 8, 8192, True),
    "llama_3b": Shape("llama", 128_256, 131_072, 3072, 28, 24, 8, 8192, True),
    "llama_8b": Shape("llama", 128_256, 131_072, 4096, 32, 32, 8, 14_336),
    "llama_70b": Shape("llama", 128_256, 131_072, 8192, 80, 64, 8, 28_672),
    "moe_tiny": Shape("mixtral", 512, 128, 32, 2, 4, 2, 48, False, 4, 2),
    "granite_1b_a400m": Shape("mixtral", 49_155, 131_072, 1024, 24, 16, 8, 512, True, 32, 8),
    "olmoe_1b_7b": Shape("olmoe", 50_304, 4096, 2048, 16, 16, 16, 1024, False, 64, 8),
    "qwen3_30b_a3b": Shape("qwen3_moe", 151_936, 40_960, 2048, 48, 32, 4, 768, False, 128, 8, 128),
    "mixtral_8x7b": Shape("mixtral", 32_000, 32_768, 4096, 32, 32, 8, 14_336, False, 8, 2),
}
# fmt: off
Model = Literal[
    "gpt2_tiny", "gpt2_mini", "gpt2", "gpt2_medium", "gpt2_large", "gpt2_xl",
    "llama_tiny", "llama_1b", "llama_3b", "llama_8b", "llama_70b",
    "moe_tiny", "granite_1b_a400m", "olmoe_1b_7b", "qwen3_30b_a3b", "mixtral_8x7b",
]
# fmt: on


def check_split(shape: Shape, tensor_parallel: int, precision: str) -> None:
    """Raises `ValueError` unless each rank gets whole heads, and widths that fp8 kernels take."""
    heads, kv_heads = shape.num_attention_heads, shape.num_key_value_heads
    counts = (heads, kv_heads, shape.intermediate_size)
    sizes = [size for size in range(1, heads + 1) if not any(count % size for count in counts)]
    if tensor_parallel not in sizes:
        raise ValueError(
            f"tensor_parallel {tensor_parallel} must divide the model's {heads} attention heads, "
            f"{kv_heads} key-value heads and MLP width of {shape.intermediate_size}. "
            f"Choose one of {', '.join(map(str, sizes))}."
        )
    head_dim = shape.head_dim or shape.hidden_size // heads
    split = (heads * head_dim, kv_heads * head_dim, shape.intermediate_size)
    widths = (shape.hidden_size, *(width // tensor_parallel for width in split))
    if precision == "fp8" and (odd := [width for width in widths if width % 16]):
        raise ValueError(
            f"fp8 needs layers whose widths are multiples of 16, and one here has {odd[0]}. "
            "Choose another model, a smaller tensor_parallel, or the precision bf16."
        )
