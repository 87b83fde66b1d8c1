Name: vgpu-host
Version: %{vgpu_version}
Release: 1
Summary: Share this machine's GPUs with vgpu clients
License: Apache-2.0
# These libraries must never stand for NVIDIA's.
AutoProv: no

%description
The host, its worker, the software device and a systemd unit. Nothing is started
or enabled until you have run "vgpu-host init".

%install
cp -a %{staged}/. %{buildroot}

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

# Once the new files are all in place. A restart would end every session.
%posttrans
if [ -d /run/systemd/system ] && systemctl is-active --quiet vgpu-host.service; then
    vgpu-host upgrade --dir /var/lib/vgpu --program /usr/bin/vgpu-host || true
fi

# /var/lib/vgpu holds the CA, so it stays.
%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now vgpu-host.service || true
fi

%files
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/vgpu
/usr/share/bash-completion/completions/*
/usr/share/doc/*
/usr/share/man/man?/*
