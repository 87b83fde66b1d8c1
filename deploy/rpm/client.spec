Name: vgpu-client
Version: %{vgpu_version}
Release: 1
Summary: Run CUDA programs on another machine's GPUs
License: Apache-2.0
# These libraries must never stand for NVIDIA's.
AutoProv: no

%description
A libcuda.so.1 and a libnvidia-ml.so.1 that send their calls to a vgpu host, and
the vgpu command. The libraries are in /usr/lib/vgpu, where the loader does not
look.

%install
cp -a %{staged}/. %{buildroot}

%files
%config(noreplace) /etc/cdi/vgpu.json
/usr/bin/*
/usr/lib/vgpu
/usr/share/bash-completion/completions/*
/usr/share/doc/*
/usr/share/man/man1/*
/usr/share/vgpu
