# What scripts/up, scripts/images and scripts/push share. Sourced, from the repository's root.

refuse() { echo "$*" >&2; exit 2; }

command -v docker >/dev/null || refuse "This needs Docker. \`make bench\` does not."
runtimes=$(docker info --format '{{json .Runtimes}}') \
    || refuse "Docker does not answer. Start it, and check that this user may use it."

# The workloads that WORKLOADS names, and their services, which are also their images' names.
known=$(cd services/trainrate_services/workloads && printf '%s\n' */spec.py | cut -d/ -f1)
read -ra workloads <<<"$(tr ',\n-' '  _' <<<"${WORKLOADS:-$known}")"
for workload in "${workloads[@]}"; do
    grep -qxF "$workload" <<<"$known" \
        || refuse "Unknown workload '$workload'. Choose from: $(xargs <<<"$known")"
done
services=("${workloads[@]//_/-}")

# The tag that the chart asks for.
TAG=${TAG:-$(sed -n 's/^appVersion: "\(.*\)"/\1/p' deploy/helm/trainrate/Chart.yaml)}

build_images() {
    docker buildx bake --help >/dev/null 2>&1 \
        || refuse "This needs Docker's buildx plugin. \`make bench\` needs no Docker."
    if [ -n "${NO_REGISTRY:-}" ]; then
        export PYTHON_IMAGE=trainrate/python-stand-in PROMETHEUS_IMAGE=trainrate/prometheus-stand-in
        scripts/stand-in-images "$PYTHON_IMAGE" "$PROMETHEUS_IMAGE"
    fi
    # Bake builds the shared layers once, and works with engines that `compose build` refuses.
    # One worker goes first, or an older engine reads the whole torch layer once for each extra.
    local bake=(docker buildx bake --file compose.yaml --load)
    "${bake[@]}" coordinator "${services[0]}" && "${bake[@]}" "${services[@]}" \
        || refuse "The build failed. If this site has no image registry, add NO_REGISTRY=1"
    for image in coordinator "${services[@]}"; do
        docker tag "trainrate/$image" "trainrate/$image:$TAG"
    done
}
