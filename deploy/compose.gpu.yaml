# Gives every worker the NVIDIA GPUs. `make up` adds this file, and `make generate` writes it.
x-gpus: &gpus
  # NCCL pins memory.
  ulimits: {memlock: -1}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  atari: *gpus
  babyai: *gpus
  calibrate: *gpus
  convnet: *gpus
  dcgan: *gpus
  loader: *gpus
  ncf: *gpus
  polynomial: *gpus
  reinforce: *gpus
  scaling: *gpus
  sine-lstm: *gpus
  ssd: *gpus
  style-transfer: *gpus
  super-resolution: *gpus
  translator: *gpus
  vae: *gpus
  word-lm: *gpus
