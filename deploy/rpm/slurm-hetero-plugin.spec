# From the top of the project, against this machine's Slurm headers:
#     rpmbuild -bb --build-in-place deploy/rpm/slurm-hetero-plugin.spec
%{!?slurm_include: %global slurm_include %{_includedir}}
%global plugin /usr/lib/slurm-hetero/hetero.so
%global debug_package %{nil}

Name:           slurm-hetero-plugin
Version:        0.1.0
Release:        1%{?dist}
Summary:        SPANK plugin and Lua module of slurm-hetero
License:        LicenseRef-Unspecified
BuildRequires:  gcc make opencl-headers slurm-devel

%description
Gives sbatch the option --hetero-auto. Installing it changes no Slurm
configuration. Under another Slurm release, the plugin takes its options and
places nothing. Removing the package leaves hetero.so, so that scripts with the
option still submit.

%install
make -C spank install install-layer OUT=%{buildroot} DESTDIR=%{buildroot} SLURM_INCLUDE=%{slurm_include}
rm %{buildroot}/*.so
install -D -m 644 -t %{buildroot}/usr/share/doc/%{name}/examples deploy/slurm/*

%preun
[ "$1" != 0 ] || ln -f %{plugin} %{plugin}.kept || :

%postun
[ "$1" != 0 ] || mv %{plugin}.kept %{plugin} || :

%files
/usr/lib/slurm-hetero
%doc /usr/share/doc/%{name}
