# shellcheck shell=bash
# The commands of ./dev that make packages and test deployments. It reads this file.

readonly OLDEST_GLIBC=2.28
# The system's OpenSSL archives may need symbols of a newer glibc, and conda-forge's don't.
readonly OLD_GLIBC_CONDA=(
    "sysroot_linux-64=$OLDEST_GLIBC" kernel-headers_linux-64=4.18.0 libopenssl-static=3.6.4
    openssl=3.6.4
)
readonly KUBERNETES_CONDA=(
    etcd=3.4.16 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 kubernetes-server=1.34.3
)
readonly SYSROOT=$DEPS/old-glibc/x86_64-conda-linux-gnu/sysroot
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

# The stub is preloaded into other people's images, so it is built against an old glibc.
build_old_stub() {
    local folder=$1 from=$DEPS/old-glibc
    need_conda old-glibc --no-deps "${OLD_GLIBC_CONDA[@]}"
    local flags="--sysroot=$SYSROOT -isystem $from/include -idirafter /usr/include"
    flags+=" -B$SYSROOT/usr/lib64 -L$SYSROOT/usr/lib64 -L$SYSROOT/lib64"
    configure_options=(-DVGPU_TESTS=OFF "-DCMAKE_C_FLAGS=$flags"
        "-DSSL_ARCHIVE=$from/lib/libssl.a" "-DCRYPTO_ARCHIVE=$from/lib/libcrypto.a")
    build "$folder" '' vgpu_stub vgpu_nvml vgpu_environment_preload vgpu_nccl_net
    configure_options=()
}

# stage PART ROOT: installs the client, the host or the ucx plug-in under ROOT/usr.
stage() {
    local part=$1 root=$2 library newest
    quietly cmake --install build-package/current --strip --component "$part" --prefix "$root/usr"
    [[ $part == client ]] || return 0
    for library in libcuda.so.1 libnvidia-ml.so.1 libvgpu-environment.so libnccl-net-vgpu.so; do
        strip --strip-unneeded -o "$root/usr/lib/vgpu/$library" "build-package/old/lib/vgpu/$library"
        newest=$(readelf --version-info "$root/usr/lib/vgpu/$library" |
            grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -1)
        sort -C -V <<<"$newest"$'\n'"$OLDEST_GLIBC" ||
            die "$library needs glibc $newest, and must load on $OLDEST_GLIBC"
    done
}

# The packages that the programs under ROOT need, as a Depends line has them.
dependencies_of() (
    local files
    mapfile -t files < <(find "$1/usr" -type f \( -name '*.so*' -o -executable \) \
        \( -path "$1/usr/bin/*" -o -path "$1/usr/lib/vgpu/*" \))
    cd "$1/.." || exit
    mkdir -p debian
    touch debian/control
    dpkg-shlibdeps -O --warnings=0 "${files[@]}" | sed 's/^shlibs:Depends=//'
)

# make_deb PART ROOT VERSION FOLDER
make_deb() {
    local part=$1 root=$2 version=$3 out=$4 script depends
    mkdir "$root/DEBIAN"
    [[ $part == ucx ]] || gzip -9n "$root"/usr/share/man/man*/*
    if [[ $part == client ]]; then
        install -D -m 644 deploy/cdi/vgpu.json "$root/etc/cdi/vgpu.json"
        echo /etc/cdi/vgpu.json >"$root/DEBIAN/conffiles"
    fi
    for script in deploy/debian/"$part".p*; do
        [[ ! -e $script ]] || install -m 755 "$script" "$root/DEBIAN/${script##*.}"
    done
    depends=$(dependencies_of "$root")
    printf '%s\n' "$(<"deploy/debian/$part.control")" "Version: $version" \
        "Architecture: $(dpkg --print-architecture)" "Maintainer: ${VGPU_MAINTAINER:-vgpu}" \
        "Installed-Size: $(du -sk "$root/usr" | cut -f1)" "Depends: $depends" >"$root/DEBIAN/control"
    quietly dpkg-deb --root-owner-group --build "$root" "$out"
}

command_package() {
    need_packages "${BUILD_PACKAGES[@]}" binutils dpkg-dev libucx-dev
    umask 022
    build_old_stub build-package/old
    configure_options=(-DVGPU_TESTS=OFF)
    build build-package/current '' "${PRODUCT[@]}" vgpu_ucx
    configure_options=()
    local version part out=build-package/out staging=$PWD/build-package/staging
    version=$(build-package/current/bin/vgpu --version)
    version=${version#vgpu }
    rm -rf "$out" "$staging"
    mkdir -p "$out" "$staging/vgpu-$version"
    for part in client host ucx; do
        stage "$part" "$staging/$part"
        if [[ ! -d $staging/$part/usr ]]; then
            say "There is no UCX here, so there is no ucx transport"
            continue
        fi
        cp -a "$staging/$part/usr/." "$staging/vgpu-$version"
        if command -v dpkg-shlibdeps >/dev/null; then
            make_deb "$part" "$staging/$part" "$version" "$out"
        else
            say "There is no dpkg here, so there is no .deb of the $part"
        fi
    done
    tar -C "$staging" --owner=0 --group=0 --numeric-owner --sort=name \
        -czf "$out/vgpu-$version-linux-$(uname -m).tar.gz" "vgpu-$version"
    (cd "$out" && sha256sum vgpu* >SHA256SUMS)
    printf '%s\n' "$out"/*
}

# deploy_tests kubernetes|packages [UNITTEST ARGUMENT]...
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
    build build '' "${PRODUCT[@]}" cuda_scenario cuda_vector_add_static cuda_weights loader
    deploy_tests kubernetes "$@"
}

test_packages() {
    need_packages "${CONTAINER_PACKAGES[@]}" debootstrap git
    command_package
    build build '' cuda_vector_add_static cuda_vector_add_driver
    deploy_tests packages "$@"
}
