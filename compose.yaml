# Start this with `make up`, which builds the images and adds the GPUs.
name: trainrate

x-service: &service
  init: true
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: .
  dockerfile: services/Dockerfile

x-build-args: &build-args
  PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.12-slim}
  TORCH: ${TORCH:-cuda13}

x-environment: &environment
  TRAINRATE_NODE: ${TRAINRATE_NODE:-localhost}
  # Every port is published on loopback only, so the token is the user's choice.
  TRAINRATE_ALLOW_NO_TOKEN: "1"
  TRAINRATE_TOKEN: ${TRAINRATE_TOKEN:-}

x-worker: &worker
  <<: *service
  # Loader workers hand over batches through /dev/shm, and Docker's 64 MB holds hardly one.
  shm_size: ${SHM_SIZE:-16gb}
  environment: *environment
  # On a free port: `docker compose port vae 50051` tells which.
  ports: ["127.0.0.1::50051"]
  volumes:
    - ${DATA:-no-data}:/data:ro
    - files:/var/lib/trainrate

volumes:
  results:
  files:
  prometheus:
  no-data:

services:
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.16.0}
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT-9090}:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/trainrate/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10m
      start_period: 60s

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:13.3.1}
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/live.json
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/helm/trainrate/files/dashboards:/etc/grafana/dashboards:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10m
      start_period: 60s

  coordinator:
    <<: *service
    image: trainrate/coordinator
    build: {<<: *build, target: coordinator, args: *build-args}
    ports: ["127.0.0.1:${COORDINATOR_PORT-50050}:50050"]
    volumes: ["results:/var/lib/trainrate"]
    environment:
      <<: *environment
      # `make generate` writes everything below this line.
      TRAINRATE_WORKERS: ${TRAINRATE_WORKERS:-
        all_reduce=all-reduce:50051
        atari=atari:50051
        audio_classifier=audio-classifier:50051
        babyai=babyai:50051
        bandwidth=bandwidth:50051
        bert=bert:50051
        calibrate=calibrate:50051
        checkpoint=checkpoint:50051
        collectives=collectives:50051
        convnet=convnet:50051
        dcgan=dcgan:50051
        diffusion=diffusion:50051
        fabric=fabric:50051
        gpt=gpt:50051
        image_synthesis=image-synthesis:50051
        input_gradients=input-gradients:50051
        loader=loader:50051
        matmul=matmul:50051
        memory=memory:50051
        moe=moe:50051
        ncf=ncf:50051
        ocr=ocr:50051
        peer_copy=peer-copy:50051
        polynomial=polynomial:50051
        protonet=protonet:50051
        reinforce=reinforce:50051
        retrieval=retrieval:50051
        scaling=scaling:50051
        scene_layout=scene-layout:50051
        sine_lstm=sine-lstm:50051
        speech_recognition=speech-recognition:50051
        ssd=ssd:50051
        style_transfer=style-transfer:50051
        super_resolution=super-resolution:50051
        tagger=tagger:50051
        text_classifier=text-classifier:50051
        translator=translator:50051
        vae=vae:50051
        voice_conversion=voice-conversion:50051
        word_lm=word-lm:50051}

  all-reduce:
    <<: *worker
    image: trainrate/all-reduce
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: all_reduce}}

  atari:
    <<: *worker
    image: trainrate/atari
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: atari, EXTRA: atari}}

  audio-classifier:
    <<: *worker
    image: trainrate/audio-classifier
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: audio_classifier}}

  babyai:
    <<: *worker
    image: trainrate/babyai
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: babyai, EXTRA: babyai}}

  bandwidth:
    <<: *worker
    image: trainrate/bandwidth
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: bandwidth}}

  bert:
    <<: *worker
    image: trainrate/bert
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: bert, EXTRA: bert}}

  calibrate:
    <<: *worker
    image: trainrate/calibrate
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: calibrate}}

  checkpoint:
    <<: *worker
    image: trainrate/checkpoint
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: checkpoint}}

  collectives:
    <<: *worker
    image: trainrate/collectives
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: collectives}}

  convnet:
    <<: *worker
    image: trainrate/convnet
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: convnet}}

  dcgan:
    <<: *worker
    image: trainrate/dcgan
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: dcgan}}

  diffusion:
    <<: *worker
    image: trainrate/diffusion
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: diffusion, EXTRA: diffusion}}

  fabric:
    <<: *worker
    image: trainrate/fabric
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: fabric}}

  gpt:
    <<: *worker
    image: trainrate/gpt
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: gpt, EXTRA: gpt}}

  image-synthesis:
    <<: *worker
    image: trainrate/image-synthesis
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: image_synthesis}}

  input-gradients:
    <<: *worker
    image: trainrate/input-gradients
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: input_gradients}}

  loader:
    <<: *worker
    image: trainrate/loader
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: loader}}

  matmul:
    <<: *worker
    image: trainrate/matmul
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: matmul}}

  memory:
    <<: *worker
    image: trainrate/memory
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: memory}}

  moe:
    <<: *worker
    image: trainrate/moe
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: moe}}

  ncf:
    <<: *worker
    image: trainrate/ncf
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: ncf}}

  ocr:
    <<: *worker
    image: trainrate/ocr
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: ocr}}

  peer-copy:
    <<: *worker
    image: trainrate/peer-copy
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: peer_copy}}

  polynomial:
    <<: *worker
    image: trainrate/polynomial
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: polynomial}}

  protonet:
    <<: *worker
    image: trainrate/protonet
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: protonet}}

  reinforce:
    <<: *worker
    image: trainrate/reinforce
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: reinforce}}

  retrieval:
    <<: *worker
    image: trainrate/retrieval
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: retrieval}}

  scaling:
    <<: *worker
    image: trainrate/scaling
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: scaling}}

  scene-layout:
    <<: *worker
    image: trainrate/scene-layout
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: scene_layout}}

  sine-lstm:
    <<: *worker
    image: trainrate/sine-lstm
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: sine_lstm}}

  speech-recognition:
    <<: *worker
    image: trainrate/speech-recognition
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: speech_recognition, EXTRA: speech-recognition}}

  ssd:
    <<: *worker
    image: trainrate/ssd
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: ssd, EXTRA: ssd}}

  style-transfer:
    <<: *worker
    image: trainrate/style-transfer
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: style_transfer}}

  super-resolution:
    <<: *worker
    image: trainrate/super-resolution
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: super_resolution}}

  tagger:
    <<: *worker
    image: trainrate/tagger
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: tagger}}

  text-classifier:
    <<: *worker
    image: trainrate/text-classifier
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: text_classifier}}

  translator:
    <<: *worker
    image: trainrate/translator
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: translator, EXTRA: translator}}

  vae:
    <<: *worker
    image: trainrate/vae
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: vae}}

  voice-conversion:
    <<: *worker
    image: trainrate/voice-conversion
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: voice_conversion}}

  word-lm:
    <<: *worker
    image: trainrate/word-lm
    build: {<<: *build, args: {<<: *build-args, WORKLOAD: word_lm, EXTRA: word-lm}}
