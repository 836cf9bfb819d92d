# The 18 tests of Mila's 2020 suite, under their names and with their weights.
workloads:
  - {name: toy_reg, workload: polynomial, weight: 4}
  - {name: toy_lstm, workload: sine_lstm, weight: 4}
  - {name: vae, workload: vae, weight: 8}
  - {name: loader, workload: loader, weight: 8}
  - {name: reso, workload: super_resolution, weight: 8}
  - {name: translator, workload: translator, weight: 8}
  - {name: wlm, workload: word_lm, weight: 8}
  - {name: wlmfp16, workload: word_lm, weight: 8, gpu_preset: fp16, params: {precision: fp16}}
  - {name: cart, workload: reinforce, weight: 4}
  - {name: minigrid, workload: babyai, weight: 8}
  - {name: atari, workload: atari, weight: 8}
  - {name: ssd, workload: ssd, weight: 8}
  - {name: fast_style, workload: style_transfer, weight: 8}
  - {name: dcgan, workload: dcgan, weight: 8}
  - {name: convnet, workload: convnet, weight: 8}
  - {name: convnet_fp16, workload: convnet, weight: 8, gpu_preset: fp16, params: {precision: fp16}}
  - {name: recom, workload: ncf, weight: 8}
  # Its weight counts once for each number of devices.
  - {name: scaling, workload: scaling, weight: 2, placement: progression}
