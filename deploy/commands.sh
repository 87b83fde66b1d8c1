# shellcheck shell=bash
# The commands of ./dev that test deployments. It reads this file.

readonly KUBERNETES_CONDA=(
    etcd=3.4.16 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 kubernetes-server=1.34.3
)
readonly PRODUCT=(vgpu_cli vgpu_host vgpu_stub vgpu_nvml vgpu_worker vgpu_soft)
readonly CONTAINER_PACKAGES=(binutils crun iproute2 mount openssl procps util-linux)

# need_conda NAME [--no-deps] PACKAGE...: installs these packages of conda-forge into .deps/NAME.
need_conda() {
    local folder=$DEPS/$1
    shift
    has_wheels "$folder" "$@" && return
    command -v micromamba >/dev/null ||
        die "this needs micromamba, to get $* from conda-forge; install it and put it on PATH"
    say "Installing from conda-forge into ${folder#"$PWD"/}: $*"
    rm -rf "$folder"
    quietly micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
    echo "$*" >"$folder/stamp"
}

# deploy_tests kubernetes|packages|arm64 [UNITTEST ARGUMENT]...
# They start containers under several users, which takes root. All that they start is in namespaces
# of their own, and ends with them. Only the packages' tests keep the network, to install from.
deploy_tests() {
    local as_root=() apart=(--mount --pid)
    [[ $1 == packages ]] || apart+=(--net)
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "these tests start containers, so run them as root"
        say "These tests start containers, so they run under sudo"
        as_root=(sudo --preserve-env)
    fi
    "${as_root[@]}" unshare "${apart[@]}" --fork --kill-child --mount-proc \
        env PATH="$DEPS/kubernetes/bin:$DEPS/promtool:$PATH:/usr/sbin:/sbin" \
        VGPU_BUILD_DIR="$PWD/build" PYTHONPATH="$PWD/tests" \
        "$PYTHON" -B -P -m deployment "$@"
}

test_kubernetes() {
    need_packages "${BUILD_PACKAGES[@]}" "${CONTAINER_PACKAGES[@]}" curl jq python3-yaml systemd
    need_promtool
    need_conda kubernetes --no-deps "${KUBERNETES_CONDA[@]}"
    build build '' "${PRODUCT[@]}" cuda_scenario cuda_vector_add_static
    deploy_tests kubernetes "$@"
}

test_packages() {
    need_packages "${CONTAINER_PACKAGES[@]}" busybox debootstrap git musl-tools
    need_conda glibc-2.17 --no-deps sysroot_linux-64=2.17
    command_package
    build build '' cuda_vector_add_static cuda_vector_add_driver
    deploy_tests packages "$@"
}

# Debian 12's qemu keeps a record for each page, and so can't reserve a window.
test_arm64() {
    need_packages g++-aarch64-linux-gnu iproute2
    need_debian qemu trixie amd64 qemu-user
    PIP_PLATFORM='manylinux2014_aarch64' PIP_ONLY_BINARY=:all: \
        need_nvidia_wheels runtime-arm64 "$(printf '%s\n' "${CUDA_WHEELS[@]}" | grep runtime)"
    command_package arm64
    build build '' "${PRODUCT[@]}"
    deploy_tests arm64 "$@"
}
