# Whether a node is fit for work: every device at once, on GPUs of 24 GB and up with bf16.
# The timeouts add up to 15 minutes, and each covers the set-up, the proof and max_duration.
# `python -m benchmarks.acceptance_memory` works out the memory that each entry needs.
options: {sample_duration: 0.25, max_duration: 20, timeout: 80}
workloads:
  # The probes are read one by one, and stay out of the score.
  - name: matmul_bf16
    workload: matmul
    params: {precision: bf16}
    options: {max_duration: 10, timeout: 60} # the first job reads torch from a cold disk
    weight: 0
  - name: matmul_fp32
    workload: matmul
    params: {precision: fp32}
    options: {max_duration: 10, timeout: 40}
    weight: 0
  - name: bandwidth_device
    workload: bandwidth
    options: &copies {max_duration: 7, timeout: 35}
    weight: 0
  - name: bandwidth_to_device
    workload: bandwidth
    params: {direction: host_to_device}
    options: *copies
    weight: 0
  - name: bandwidth_to_host
    workload: bandwidth
    params: {direction: device_to_host}
    options: *copies
    weight: 0
  - workload: all_reduce
    placement: per_node
    min_devices: 2
    options: {max_duration: 10, timeout: 55}
    weight: 0

  - workload: gpt
  - workload: bert
  - workload: diffusion
  # Slow enough for eight loader workers to keep up with.
  - workload: convnet
    gpu_params: {model: vit_l_16, batch_size: 64, lr: 0.003, precision: bf16}
  - workload: scaling
    placement: each
    gpu_params: {model: resnet50, batch_size: 256, precision: bf16}
  - workload: translator
    gpu_params: {model: transformer, layers: 6, batch_size: 256, lr: 0.0001, precision: bf16}
  - workload: word_lm
    gpu_preset: fp16
    gpu_params: {model: lstm, embedding_size: 2048, hidden_size: 2048, batch_size: 512}
  - workload: style_transfer
    gpu_params: {image_size: 256, style_size: 256, batch_size: 32, precision: bf16}
