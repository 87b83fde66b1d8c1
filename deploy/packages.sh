# shellcheck shell=bash
# `./dev package` and `./dev version`. It reads this file.

readonly OLDEST_GLIBC=2.28
readonly PRELOADED_GLIBC=2.17 # for what every process of a container loads
# Whatever this machine is, these come from Debian 12, whose archives link with that glibc. vgpu
# needs its patch to inih, which lets a line be as long as a path.
readonly CLIENT_LIBRARIES=(libevent-dev libinih-dev libjansson-dev libmd-dev libprotobuf-c-dev libssl-dev)
readonly HOST_LIBRARIES=(liblz4-dev libseccomp-dev libsqlite3-dev libzstd-dev)
readonly X86_OPENSSL=(libopenssl-static=3.6.4 openssl=3.6.4) # of conda-forge; newer than Debian's
readonly WHEEL_TOOLS=(scikit-build-core==1.1.2)
readonly VERSION_COPIES=(deploy docs tests/deployment)

version() {
    sed -n -E 's/^project\(vgpu VERSION ([0-9.]+) .*/\1/p' CMakeLists.txt
}

# Helm's files and the examples can't read the version from elsewhere.
readonly BEFORE_VERSION='(vgpu-(host|sidecar):|^version: |^appVersion: )'
readonly ANY_VERSION='[0-9]+\.[0-9]+\.[0-9]+'

check_version_copies() {
    ! grep -rIEno "$BEFORE_VERSION$ANY_VERSION" "${VERSION_COPIES[@]}" | grep -v "[: ]$(version)$"
}

command_version() {
    if (($#)); then
        [[ $* =~ ^$ANY_VERSION$ ]] || die "a version is three numbers, such as 1.2.0"
        sed -i -E "s/^(project\(vgpu VERSION )[0-9.]+/\1$1/" CMakeLists.txt
        grep -rIElZ "$BEFORE_VERSION$ANY_VERSION" "${VERSION_COPIES[@]}" |
            xargs -0 sed -i -E "s/$BEFORE_VERSION$ANY_VERSION/\1$1/g"
    fi
    version
}

# need_debian NAME SUITE ARCHITECTURE PACKAGE...: unpacks them, and what they need, into .deps/NAME.
need_debian() {
    local folder=$DEPS/$1
    shift
    has_wheels "$folder" "$@" && return
    need_packages debian-archive-keyring mmdebstrap
    say "Unpacking from Debian into ${folder#"$PWD"/}: $*"
    rm -rf "$folder"
    # That check refuses root because of packages' scripts, and this variant runs none.
    quietly mmdebstrap --mode=chrootless --variant=extract --skip=check/chrootless \
        --architectures="$2" --include="${*:3}" \
        "$1" "$folder"
    echo "$*" >"$folder/stamp"
}

# Sets the variables that say what is being packaged.
choose_target() {
    architecture=$1
    case $architecture in
    amd64) machine=x86_64 parts=(client host ucx) out=build-package/out ;;
    arm64) machine=aarch64 parts=(client) out=build-package/out-arm64 ;;
    *) die "there are packages for amd64 and arm64, and none for '$architecture'" ;;
    esac
    triplet=$machine-linux-gnu
    sysroot=$DEPS/glibc-$machine/$machine-conda-linux-gnu/sysroot
    debian=$DEPS/debian-$architecture
    package_build=build-package/$architecture
}

need_target_libraries() {
    local wanted=(linux-libc-dev "${CLIENT_LIBRARIES[@]}") openssl=()
    if [[ $architecture == amd64 ]]; then
        wanted+=("${HOST_LIBRARIES[@]}" libucx-dev)
        openssl=("${X86_OPENSSL[@]}")
    else
        need_packages "gcc-$triplet" "libc6-dev-$architecture-cross"
    fi
    need_conda "glibc-$machine" --no-deps "sysroot_linux-${machine#x86_}=$OLDEST_GLIBC" "${openssl[@]}"
    need_debian "debian-$architecture" bookworm "$architecture" "${wanted[@]}"
    # With no name for the shared library, the linker takes the archive.
    rm -f "$debian/usr/lib/$triplet"/lib{event*,inih,jansson,lz4,seccomp,sqlite3,zstd}.so
}

# build_for_old_glibc SHARED_OPENSSL. Changing that only links the programs again.
build_for_old_glibc() {
    local archives=$debian/usr/lib/$triplet later=$PWD/$package_build/liblater.a flags
    [[ $architecture != amd64 ]] || archives=$DEPS/glibc-$machine/lib
    # A cross compiler has a glibc of its own, which it would search first.
    flags=("--sysroot=$sysroot" -nostdinc -isystem "$("$triplet-gcc" -print-file-name=include)"
        -isystem "$sysroot/usr/include" -idirafter "$debian/usr/include/$triplet"
        -idirafter "$debian/usr/include" -D_GNU_SOURCE -include "$PWD/deploy/old_glibc/later.h"
        "-B$sysroot/usr/lib64" "-L$sysroot/usr/lib64" "-L$sysroot/lib64")
    mkdir -p "$package_build"
    "$triplet-gcc" "${flags[@]}" -O2 -Wall -Wextra -Werror -fPIC -fvisibility=hidden \
        -ffunction-sections -c deploy/old_glibc/later.c -o "$package_build/later.o"
    "$triplet-ar" rcsD "$later" "$package_build/later.o"
    configure_options=(-DVGPU_TESTS=OFF "-DVGPU_SHARED_OPENSSL=$1" "-DCMAKE_C_COMPILER=$triplet-gcc"
        "-DCMAKE_C_FLAGS=${flags[*]}" "-DCMAKE_C_STANDARD_LIBRARIES=$later -lm -ldl -lpthread"
        # Debian's shared OpenSSL and UCX need a later glibc, and a user's own need not.
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined" -DCMAKE_SKIP_RPATH=ON
        "-DCMAKE_LIBRARY_PATH=$debian/usr/lib/$triplet"
        "-DSSL_ARCHIVE=$archives/libssl.a" "-DCRYPTO_ARCHIVE=$archives/libcrypto.a")
    [[ $architecture == amd64 ]] || configure_options+=(-DVGPU_HOST=OFF -DVGPU_UCX=OFF
        -DCMAKE_SYSTEM_NAME=Linux "-DCMAKE_SYSTEM_PROCESSOR=$machine")
    PKG_CONFIG_SYSROOT_DIR=$debian PKG_CONFIG_LIBDIR=$debian/usr/lib/$triplet/pkgconfig \
        PKG_CONFIG_PATH='' PKG_CONFIG_SYSTEM_INCLUDE_PATH=$debian/usr/include:/usr/include \
        build "$package_build" ''
    configure_options=()
}

# check_needs FILE GLIBC LIBRARIES: it needs no later glibc, and only libraries that match.
check_needs() {
    local newest others
    newest=$(readelf --version-info "$1" | sed -n -E 's/.*Name: GLIBC_([0-9.]+).*/\1/p' | sort -V | tail -1)
    sort -C -V <<<"$newest"$'\n'"$2" || die "$1 needs glibc $newest, and must load on $2"
    others=$(readelf --dynamic "$1" | sed -n -E 's/.*\(NEEDED\).*\[(.*)\]/\1/p' |
        sed -E "/^(ld-linux.*|lib($3))\.so/d")
    [[ ! $others ]] || die "$1 needs ${others//$'\n'/, }, which its users may lack"
}

# stage PART ROOT [LIBRARIES]: installs the client, the host or the ucx plug-in under ROOT/usr.
stage() {
    local part=$1 root=$2 allowed="c|dl|m|pthread|rt${3:+|$3}" file library libraries=()
    quietly cmake --install "$package_build" --strip --component "$part" --prefix "$root/usr"
    while IFS= read -r -d '' file; do
        case ${file##*/} in
        libvgpu-trampoline.so | libvgpu-environment.so) check_needs "$file" "$PRELOADED_GLIBC" c ;;
        libvgpu-ucx.so) check_needs "$file" "$OLDEST_GLIBC" "$allowed|ucp|ucs" ;;
        *) check_needs "$file" "$OLDEST_GLIBC" "$allowed" ;;
        esac
    done < <(find "$root/usr" -type f \( -name 'lib*.so*' -o -executable \) -print0)
    [[ $part == ucx ]] || libraries=("${CLIENT_LIBRARIES[@]}")
    [[ $part != host ]] || libraries+=("${HOST_LIBRARIES[@]}")
    for library in "${libraries[@]}"; do
        install -D -m 644 "$debian/usr/share/doc/$library/copyright" \
            "$root/usr/share/doc/vgpu-$part/third-party/${library%-dev}"
    done
    [[ $part != client ]] || sed -i "s/x86_64-linux-gnu/$triplet/" "$root/usr/share/vgpu/vgpu.json"
}

make_tarball() {
    local staging=$1 name part
    name=vgpu-$(version)
    mkdir -p "$staging/$name"
    for part in "${parts[@]}"; do
        stage "$part" "$staging/$part"
        cp -a "$staging/$part/usr/." "$staging/$name"
    done
    tar -C "$staging" --owner=0 --group=0 --numeric-owner --sort=name \
        -czf "$out/$name-linux-$machine.tar.gz" "$name"
}

# make_wheel CLIENT: of an installed client. `pip install .` builds one for itself instead.
make_wheel() {
    need_python_tools wheel "${WHEEL_TOOLS[@]}"
    quietly "$DEPS/venv/bin/pip" wheel --no-build-isolation --wheel-dir "$out" . \
        --config-settings "cmake.define.VGPU_CLIENT=$1" \
        --config-settings "wheel.tags=py3-none-manylinux_${OLDEST_GLIBC/./_}_$machine"
}

# make_rpm PART ROOT
make_rpm() {
    quietly rpmbuild -bb "deploy/rpm/$1.spec" --target "$machine" --define "_topdir $2.rpmbuild" \
        --define "_rpmdir $PWD/$out" --define "staged $2" --define "vgpu_version $(version)" \
        --define '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
        --define '__os_install_post %{nil}' --define '_build_id_links none'
}

# make_deb PART ROOT
make_deb() {
    local part=$1 root=$2 script
    mkdir "$root/DEBIAN"
    [[ ! -d $root/etc ]] || find "$root/etc" -type f -printf '/etc/%P\n' >"$root/DEBIAN/conffiles"
    for script in deploy/debian/"$part".p*; do
        [[ ! -e $script ]] || install -m 755 "$script" "$root/DEBIAN/${script##*.}"
    done
    printf '%s\n' "$(sed "s/@VERSION@/$(version)/g" "deploy/debian/$part.control")" \
        "Version: $(version)" "Architecture: $architecture" "Maintainer: ${VGPU_MAINTAINER:-vgpu}" \
        "Installed-Size: $(du -sk "$root/usr" | cut -f1)" >"$root/DEBIAN/control"
    quietly dpkg-deb --root-owner-group --build "$root" "$out"
}

# make_system_packages PART ROOT
make_system_packages() {
    local part=$1 root=$2
    stage "$part" "$root" 'ssl|crypto'
    [[ $part == ucx ]] || gzip -9n "$root"/usr/share/man/man*/*
    [[ $part != client ]] ||
        install -D -m 644 "$root/usr/share/vgpu/vgpu.json" "$root/etc/cdi/vgpu.json"
    make_rpm "$part" "$root"
    [[ $part != host ]] ||
        install -D deploy/debian/needrestart "$root/etc/needrestart/restart.d/vgpu-host.service"
    make_deb "$part" "$root"
}

command_package() {
    (($# <= 1)) || die "package takes amd64, arm64 or nothing"
    choose_target "${1:-amd64}"
    need_packages "${BUILD_PACKAGES[@]}" binutils rpm
    umask 022
    need_target_libraries
    local part staging=$PWD/$package_build/staging
    rm -rf "$out" "$staging"
    mkdir -p "$out"
    build_for_old_glibc OFF
    make_tarball "$staging/tarball"
    make_wheel "$staging/tarball/client/usr"
    build_for_old_glibc ON
    for part in "${parts[@]}"; do
        make_system_packages "$part" "$staging/$part"
    done
    (cd "$out" && sha256sum vgpu* >SHA256SUMS)
    printf '%s\n' "$out"/*
}
