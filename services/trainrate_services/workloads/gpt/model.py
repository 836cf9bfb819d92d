"""transformers' models, on the meta device until the harness materializes them."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, GPT2LMHeadModel, LlamaForCausalLM

from trainrate.spec.training import FP8_PRECISIONS
from trainrate.training.blocks import find_blocks
from trainrate.training.precision import HALF_TYPES
from trainrate_services.workloads._shared.pretrained import Pretrained
from trainrate_services.workloads._shared.transformer_models import (
    ATTENTION,
    load_model,
    model_type,
)

from .conv1d import replace_conv1d
from .experts import apply_grouped_experts
from .loss import Softmax, linear_cross_entropy
from .shapes import SHAPES, Shape
from .spec import Params

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

#: Those whose pretrained weights it reads.
CLASSES = {"gpt2": GPT2LMHeadModel, "llama": LlamaForCausalLM}
#: Of the load-balancing loss: the Switch Transformer's and OLMoE's.
BALANCE_WEIGHT = 0.01


class LanguageModel(nn.Module):
    """Returns the mean next-token cross-entropy of a batch, and in training any balancing loss."""

    def __init__(
        self,
        params: Params,
        pretrained: Pretrained | None,
        precision: str,
        mesh: "DeviceMesh | None" = None,
    ) -> None:
        """`mesh` is the tensor-parallel group."""
        super().__init__()
        self._is_random = pretrained is None
        self._precision, self._mesh = precision, mesh
        if pretrained:
            changes = _settings(str(pretrained.config.get("model_type")), params)
            self.network = load_model(model_type(pretrained, CLASSES), pretrained, **changes)
            self.shape = _shape_of(self.network)
        else:
            self.shape = SHAPES[params.model]
            with torch.device("meta"):
                self.network = AutoModelForCausalLM.from_config(configuration(params))
        if params.tuning == "lora":
            _add_adapters(self.network, params)
        self.softmax = Softmax()
        self.blocks = find_blocks(self.network)
        self._balance_losses: list[Tensor] = []
        for block in self.blocks if self.shape.num_experts else ():
            apply_grouped_experts(block, self._balance_losses)

    def forward(self, tokens: Tensor) -> Tensor:
        # Given tokens, transformers would look for padding at every step.
        embedded = self.network.get_input_embeddings()(tokens[:, :-1].contiguous())
        hidden = self.network.base_model(inputs_embeds=embedded).last_hidden_state
        weight = self.network.lm_head.weight
        loss = linear_cross_entropy(hidden, weight, tokens[:, 1:], self.softmax)
        if self._balance_losses and self.training:
            loss = loss + BALANCE_WEIGHT * torch.stack(self._balance_losses).mean()
        self._balance_losses.clear()
        return loss

    @torch.no_grad()
    def initialize(self, module: Any) -> None:
        """A block is converted and split once it is whole, so every option starts alike."""
        frozen_dtype = HALF_TYPES.get(self._precision, torch.float32)
        for weight in module.parameters(recurse=False):
            weight.data = weight.to(torch.float32 if weight.requires_grad else frozen_dtype)
        if self._is_random:
            self.network._init_weights(module)
        if hasattr(module, "reset_lora_parameters"):
            module.reset_lora_parameters("default", True)
        if module in self.blocks:
            self._convert(module)
        elif module is self and self._mesh:
            from .tensor_parallel import parallelize_embeddings

            parallelize_embeddings(self.network, self._mesh)

    def _convert(self, block: nn.Module) -> None:
        """torchao and DTensor take seconds to import, so only a job that uses them does."""
        float8, kind = self._precision in FP8_PRECISIONS, self.shape.model_type
        if kind == "gpt2" and (float8 or self._mesh):
            replace_conv1d(block, split_qkv=self._mesh is not None)
        if float8:
            from .float8 import apply_float8

            apply_float8(block, emulate=self._precision == "fp8_emulated")
        if self._mesh:
            from .tensor_parallel import parallelize_block

            parallelize_block(block, kind, self._mesh)


def configuration(params: Params) -> Any:
    shape = SHAPES[params.model]
    options = {name: value for name, value in shape._asdict().items() if value != 0}
    options |= {"tie_word_embeddings": shape.tie_word_embeddings}
    options |= _settings(shape.model_type, params)
    options |= {"bos_token_id": None, "eos_token_id": None, "attn_implementation": ATTENTION}
    match shape.model_type:
        case "gpt2":
            del options["num_key_value_heads"], options["intermediate_size"]
            # GPT-2's own GELU, in one kernel instead of eight.
            options["activation_function"] = "gelu_pytorch_tanh"
        case "llama":
            options["rope_parameters"] = {"rope_type": "default", "rope_theta": 500_000.0}
        case "mixtral":
            options["num_local_experts"] = options.pop("num_experts")
        case "qwen3_moe":
            options["moe_intermediate_size"] = shape.intermediate_size
    return AutoConfig.for_model(**options)


def _shape_of(network: Any) -> Shape:
    config = network.config
    usual: dict[str, Any] = {
        "num_key_value_heads": config.num_attention_heads,
        "intermediate_size": getattr(config, "n_inner", None) or 4 * config.hidden_size,
    }
    given = {name: getattr(config, name) for name in Shape._fields if hasattr(config, name)}
    return Shape(**usual | given)._replace(num_experts=0)


def _settings(kind: str, params: Params) -> dict[str, Any]:
    rates = (
        ("attn_pdrop", "embd_pdrop", "resid_pdrop") if kind == "gpt2" else ("attention_dropout",)
    )
    # Nothing is padded, and to look for a padding token would sync with the device.
    return {"use_cache": False, "pad_token_id": None} | dict.fromkeys(rates, params.dropout)


def _add_adapters(network: Any, params: Params) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(
        r=params.lora_rank,
        lora_alpha=params.lora_alpha,
        target_modules="all-linear",
        fan_in_fan_out=isinstance(network, GPT2LMHeadModel),
    )
    inject_adapter_in_model(config, network, low_cpu_mem_usage=True)
