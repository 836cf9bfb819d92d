# Language models as they are trained today, each at the largest size that a node's GPUs hold.
# `python -m benchmarks.llm_memory` works out the memory that each size needs.
options: {max_duration: 45}
workloads:
  - name: dense
    workload: gpt
    needs_precision: bf16
    gpu_params: &compiled {compile: true}
    sizes: &dense
      - {min_memory_gib: 78, params: {model: llama_1b, batch_size: 4, sequence_length: 4096}}
      - {min_memory_gib: 39, params: {model: llama_1b, batch_size: 2, sequence_length: 2048}}
      - {min_memory_gib: 21, params: {model: gpt2_medium, batch_size: 8}}
      - {min_memory_gib: 11, params: {model: gpt2, batch_size: 8}}
    tiny_params: &llama {model: llama_tiny}
  - name: dense_fp8
    workload: gpt
    needs_precision: fp8
    params: {precision: fp8}
    gpu_params: *compiled
    sizes: *dense
    tiny_params: *llama
  - name: moe
    workload: gpt
    needs_precision: bf16
    gpu_params: *compiled
    sizes:
      - {min_memory_gib: 78, params: {model: granite_1b_a400m, batch_size: 4, sequence_length: 4096}}
      - {min_memory_gib: 39, params: {model: granite_1b_a400m, batch_size: 2, sequence_length: 2048}}
    tiny_params: &moe {model: moe_tiny}

  - name: fsdp
    workload: gpt
    placement: per_node
    min_devices: 2
    needs_precision: bf16
    params: &sharded {fsdp: true, activation_checkpointing: true}
    gpu_params: &large {compile: true, batch_size: 2, sequence_length: 4096, lr: 0.0001}
    sizes: &large_dense
      - {min_memory_gib: 78, min_devices: 4, params: {model: llama_8b}}
      - {min_memory_gib: 39, min_devices: 8, params: {model: llama_8b}}
      - {min_memory_gib: 39, params: {model: llama_3b}}
      - {min_memory_gib: 21, params: {model: llama_1b}}
    tiny_params: *llama
  - name: fsdp_fp8
    workload: gpt
    placement: per_node
    min_devices: 2
    needs_precision: fp8
    params: {fsdp: true, activation_checkpointing: true, precision: fp8}
    gpu_params: *large
    sizes: *large_dense
    tiny_params: *llama
  - name: fsdp_moe
    workload: gpt
    placement: per_node
    min_devices: 2
    needs_precision: bf16
    params: *sharded
    gpu_params: *large
    sizes:
      - {min_memory_gib: 130, min_devices: 8, params: {model: qwen3_30b_a3b}}
      - {min_memory_gib: 78, min_devices: 4, params: {model: olmoe_1b_7b}}
      - {min_memory_gib: 39, min_devices: 8, params: {model: olmoe_1b_7b}}
      - {min_memory_gib: 21, params: {model: granite_1b_a400m}}
    tiny_params: *moe
  - name: tensor_parallel
    workload: gpt
    placement: per_node
    min_devices: 2
    device_multiple: 2
    needs_precision: bf16
    params: {tensor_parallel: 2, fsdp: true, activation_checkpointing: true}
    gpu_params: *large
    sizes: *large_dense
    tiny_params: *llama

  # A probe stays out of the score. `--folder` names the storage to measure.
  - workload: checkpoint
    placement: per_node
    weight: 0
