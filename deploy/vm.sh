# shellcheck shell=bash
# `./dev test --vm`: a Debian machine under qemu's software emulation. ./dev reads this file.

readonly VM_PACKAGES=(
    busybox containerd containernetworking-plugins curl dbus ibverbs-providers iproute2 iptables jq
    kmod libucx0 linux-image-amd64 needrestart openssl procps python3 python3-yaml rdma-core runc
    systemd-sysv udev
)
readonly NODE_CONDA=(coredns=1.8.4 kubernetes-node=1.34.3)
readonly VM_PROGRAMS=(
    vector_add reduction matrix_product histogram struct_arguments variables streams_events threads
)

# need_vm_disk: Debian's kernel and root, in .deps/vm. tests/deployment/vm/root is laid over it.
need_vm_disk() {
    local folder=$DEPS/vm overlay=$PWD/tests/deployment/vm/root stamp part unused=()
    stamp="${VM_PACKAGES[*]} $(find "$overlay" -type f -print0 | sort -z | xargs -0 cat | sha256sum)"
    has_wheels "$folder" "$stamp" && return
    say "Making the machine's disk in .deps/vm"
    rm -rf "$folder"
    mkdir -p "$folder"
    for part in drivers/{gpu,media,net/ethernet,net/wireless} sound; do
        unused+=("--dpkgopt=path-exclude=/lib/modules/*/kernel/$part/*")
    done
    # shellcheck disable=SC2016 # mmdebstrap's hooks get the root as $1
    quietly mmdebstrap --mode=root --variant=apt --include="${VM_PACKAGES[*]}" "${unused[@]}" \
        --dpkgopt=force-confold --essential-hook="sync-in $overlay /" \
        --customize-hook='chroot "$1" systemctl enable vgpu-tests.service' bookworm "$folder/root"
    cp -L "$folder"/root/{vmlinuz,initrd.img} "$folder"
    quietly mkfs.ext4 -d "$folder/root" "$folder/disk" 4G
    rm -rf "$folder/root"
    echo "$stamp" >"$folder/stamp"
}

# boot_vm FOLDER: runs FOLDER/run in it. It has no network card, and its disk keeps no change.
boot_vm() {
    local share shares=()
    for share in "source=$PWD" "deps=$DEPS" "run=$1"; do
        share=${share//,/,,}
        shares+=(-virtfs "local,mount_tag=${share%%=*},path=${share#*=},security_model=none,readonly=on,multidevs=remap")
    done
    timeout 1h unshare --net qemu-system-x86_64 -accel tcg -cpu Westmere -smp 2 -m 6G \
        -nodefaults -no-reboot -display none -nic none -device virtio-rng-pci "${shares[@]}" \
        -drive "file=${DEPS//,/,,}/vm/disk,format=raw,if=virtio,snapshot=on" \
        -kernel "$DEPS/vm/vmlinuz" -initrd "$DEPS/vm/initrd.img" \
        -append 'root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off' \
        -serial file:build/vm-console.log -serial stdio </dev/null
}

test_vm() {
    ((EUID == 0)) || die "making the machine's disk and its network namespace takes root"
    need_packages debian-archive-keyring e2fsprogs mmdebstrap qemu-system-x86 util-linux
    need_conda kubernetes --no-deps "${KUBERNETES_CONDA[@]}"
    need_conda node --no-deps "${NODE_CONDA[@]}"
    need_vm_disk
    command_package
    local programs=("${VM_PROGRAMS[@]/#/cuda_}") folder=$PWD/build/vm
    build build '' "${programs[@]/%/_driver}" "${programs[@]/%/_static}" \
        cuda_{hoarding,host_memory,scenario,weights} loader
    mkdir -p "$folder"
    printf 'exec python3 -B -P -m deployment vm %s\n' "${*@Q}" >"$folder/run"
    say "Booting; the console is in build/vm-console.log"
    boot_vm "$folder" | stdbuf -o0 tr -d '\r' | tee "$folder/output"
    [[ $(tail -1 "$folder/output") == 'The tests ended with success.' ]] || die "the machine's tests failed"
}
