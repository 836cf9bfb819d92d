# Gives every worker the NVIDIA GPUs. `make up` adds this file, and `make generate` writes it.
x-gpus: &gpus
  # NCCL pins memory.
  ulimits: {memlock: -1}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  all-reduce: *gpus
  atari: *gpus
  audio-classifier: *gpus
  babyai: *gpus
  bandwidth: *gpus
  bert: *gpus
  calibrate: *gpus
  convnet: *gpus
  dcgan: *gpus
  diffusion: *gpus
  gpt: *gpus
  image-synthesis: *gpus
  input-gradients: *gpus
  loader: *gpus
  matmul: *gpus
  moe: *gpus
  ncf: *gpus
  ocr: *gpus
  polynomial: *gpus
  protonet: *gpus
  reinforce: *gpus
  retrieval: *gpus
  scaling: *gpus
  scene-layout: *gpus
  sine-lstm: *gpus
  speech-recognition: *gpus
  ssd: *gpus
  style-transfer: *gpus
  super-resolution: *gpus
  tagger: *gpus
  text-classifier: *gpus
  translator: *gpus
  vae: *gpus
  voice-conversion: *gpus
  word-lm: *gpus
