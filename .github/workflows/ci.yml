name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The outside samples are not in the repository. Their tests skip, and each log lists them.
  # Any other test whose tool or data is missing fails, because CI is set.
  TRAINRATE_SAMPLES: none
  # The environment is 7 GB, which a cache on the same disk would only double.
  UV_NO_CACHE: "1"

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [check, test, test-e2e, test-k8s]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Make room for torch, which is 6 GB in each environment, image and node
        if: startsWith(matrix.target, 'test-')
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift \
            /usr/local/julia* /usr/lib/jvm /opt/hostedtoolcache/CodeQL
          docker image prune --all --force
          df --human-readable /

      # The runner has Chromium, g++, openssl, conda, and Docker with buildx and compose.
      - name: Install the tools
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --yes --no-install-recommends dataset-fashion-mnist prometheus
          sudo systemctl stop prometheus
          "$CONDA/bin/conda" create --quiet --yes --prefix "$PWD/.tools" \
            --override-channels --channel conda-forge \
            actionlint buf grpcurl kubernetes-client kubernetes-helm kubernetes-kind
          echo "$PWD/.tools/bin" >>"$GITHUB_PATH"

      - name: Start two nodes that hold the images
        if: matrix.target == 'test-k8s'
        run: |
          make images WORKLOADS="all_reduce calibrate fabric polynomial tests/folders/regression"
          docker images 'trainrate/*' --format '{{.Repository}}:{{.Tag}}' \
            | xargs docker save --output "$RUNNER_TEMP/images.tar"
          docker system prune --all --force

          export KUBECONFIG=$RUNNER_TEMP/kubeconfig
          kind create cluster --wait 5m --config - <<'YAML'
          apiVersion: kind.x-k8s.io/v1alpha4
          kind: Cluster
          nodes: [{role: control-plane}, {role: worker}]
          YAML
          kubectl taint node kind-control-plane node-role.kubernetes.io/control-plane-
          kind load image-archive "$RUNNER_TEMP/images.tar"
          rm "$RUNNER_TEMP/images.tar"
          kubectl wait --for condition=Ready nodes --all --timeout 5m
          echo "KUBECONFIG=$KUBECONFIG" >>"$GITHUB_ENV"

      - run: make ${{ matrix.target }}
        env:
          K8S_CUT: docker pause "$1"
          K8S_MEND: docker unpause "$1"
