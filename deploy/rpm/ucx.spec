Name: vgpu-ucx
Version: %{vgpu_version}
Release: 1
Summary: vgpu's transport for RDMA fabrics
License: Apache-2.0
AutoProv: no
Requires: ucx >= 1.13
Requires: (vgpu-client = %{version} or vgpu-host = %{version})
Conflicts: vgpu-client < %{version}, vgpu-client > %{version}
Conflicts: vgpu-host < %{version}, vgpu-host > %{version}

%description
The plug-in that VGPU_TRANSPORT=ucx loads. Both the client's machine and the
host's need it.

%install
cp -a %{staged}/. %{buildroot}

%files
/usr/lib/vgpu
/usr/share/doc/*
