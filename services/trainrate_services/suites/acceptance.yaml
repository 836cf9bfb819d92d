# Whether a node is fit for work, on GPUs of 24 GB and up with bf16.
# On 8 GPUs it measures for under 6 minutes: each job's warm-up and max_duration. The
# measure_timeouts only end jobs that hang, and add up to under 15. Set-up has its own allowance.
# `python -m benchmarks.acceptance_memory` works out the memory that each entry needs.
options: {sample_duration: 0.25, max_duration: 20, setup_timeout: 600, measure_timeout: 55}
workloads:
  # The probes are read one by one, and stay out of the score.
  - name: matmul_bf16
    workload: matmul
    params: {precision: bf16}
    options: &probe {max_duration: 10, measure_timeout: 30}
    weight: 0
  - name: matmul_fp32
    workload: matmul
    params: {precision: fp32}
    options: *probe
    weight: 0
  # It goes on after max_duration, until every pattern has covered all the memory.
  - workload: memory
    options: {max_duration: 10, measure_timeout: 40}
    weight: 0
  - name: bandwidth_device
    workload: bandwidth
    options: &copies {max_duration: 7, measure_timeout: 17}
    weight: 0
  # One GPU at a time, because GPUs behind one PCIe switch share its link to the host.
  - name: bandwidth_to_device
    workload: bandwidth
    placement: solo
    params: {direction: host_to_device}
    options: *copies
    weight: 0
  - name: bandwidth_to_host
    workload: bandwidth
    placement: solo
    params: {direction: device_to_host}
    options: *copies
    weight: 0
  - workload: all_reduce
    placement: per_node
    min_devices: 2
    options: *probe
    weight: 0
  # It goes on after max_duration, to measure each pair alone.
  - workload: peer_copy
    min_devices: 2
    options: {max_duration: 7, measure_timeout: 40}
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
    gpu_params: {model: transformer, layers: 6, batch_size: 192, lr: 0.0001, precision: bf16}
  - workload: word_lm
    gpu_preset: fp16
    gpu_params: {model: lstm, embedding_size: 2048, hidden_size: 2048, batch_size: 512}
  - workload: style_transfer
    gpu_params: {image_size: 256, style_size: 256, batch_size: 32, precision: bf16}
