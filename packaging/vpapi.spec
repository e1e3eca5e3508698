# packaging/rpm builds the files, and defines tree and own_version.

# The files are packed as they are, in a form that RHEL 8's rpm reads.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}
%global _binary_payload w6.gzdio
# The loader does not search /usr/lib/vpapi, so its libraries satisfy no other package.
%global __provides_exclude_from ^/usr/lib/(vpapi|pkgconfig|cmake)/
%global __requires_exclude_from ^/usr/(share/|lib/pkgconfig/|lib/vpapi/(python|versions|lib/pkgconfig)/)
%global __requires_exclude ^lib(papi|sde)\\.so

Name: vpapi
Version: %{own_version}
Release: 1
Summary: Performance counters that tell the truth inside virtual machines
License: BSD-3-Clause AND CDDL-1.0
Recommends: libpfm

%description
The vpapi command measures any program, and explains why it is slower in a VM.
The package also holds a drop-in libpapi and libsde for C, Fortran, Python and
MPI, in /usr/lib/vpapi, where it hides no other PAPI.

%package host
Summary: Counters, steal, IO and energy for each KVM guest
Requires: vpapi = %{version}-%{release}, procps-ng, systemd

%description host
vpapi-agent shows who uses a KVM host and who is being hurt, exports that to
Prometheus, and can serve guests their own counters. Its unit is installed
but not enabled.

%install
mkdir -p %{buildroot}
cp -a %{tree}/. %{buildroot}

%post
# The device may be there already.
if [ -d /run/udev ]; then /usr/bin/vpapi enable-page 2> /dev/null || true; fi

%post host
systemd-sysusers vpapi.conf
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  systemctl try-restart vpapi-agent.service || true
fi

%preun host
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl disable --now vpapi-agent.service vpapi-resctrl.service || true
fi

%files
/usr/bin/vpapi
/usr/bin/vpapi-mpi-build
/usr/lib/cmake/vpapi
/usr/lib/pkgconfig/vpapi.pc
/usr/lib/udev/rules.d/60-vpapi.rules
/usr/lib/vpapi
/usr/share/bash-completion/completions/vpapi
/usr/share/fish/vendor_completions.d/vpapi.fish
/usr/share/modules/modulefiles/vpapi
/usr/share/zsh/site-functions/_vpapi
%doc /usr/share/doc/vpapi
%doc /usr/share/man/man1/*
%exclude /usr/share/man/man1/vpapi-agent*

%files host
%dir /etc/vpapi
%config(noreplace) /etc/vpapi/agent.toml
/usr/bin/vpapi-agent
/usr/lib/systemd/system/vpapi-*.service
/usr/lib/sysusers.d/vpapi.conf
/usr/share/bash-completion/completions/vpapi-agent
/usr/share/fish/vendor_completions.d/vpapi-agent.fish
/usr/share/vpapi
/usr/share/zsh/site-functions/_vpapi-agent
%doc /usr/share/man/man1/vpapi-agent*
