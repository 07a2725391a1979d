# Stand-ins for nixpkgs that really build, in a sandbox that also has this machine's /usr.
# So our own build scripts run, with Debian's programs for their inputs.
#
# What only nixpkgs' builders make is taken from `make`: the Rust programs and the platform's kernel.
{
  lib,
  # The folder `build`, Linux's source, and the package of the stock kernel.
  build,
  linux,
  stockKernel,
}:
let
  setup = ''
    set -euo pipefail
    [[ ! -v NIX_ATTRS_SH_FILE ]] || { . "$NIX_ATTRS_SH_FILE"; out=''${outputs[out]}; }
    export PATH=/usr/bin:/usr/sbin out

    patchShebangs() { :; }
    makeWrapper() {
      [[ $3 == --prefix && $7 == --suffix ]]
      printf '#!/bin/sh\nPATH=%s:$PATH:%s exec %s "$@"\n' "$6" "''${10}" "$1" >"$2"
      chmod +x "$2"
    }
  '';

  runCommand =
    name: given: script:
    derivation (
      removeAttrs given [ "meta" ]
      // {
        inherit name;
        system = "x86_64-linux";
        builder = "/bin/bash";
        args = [
          "-c"
          # Nix kills a builder that has closed its output, so bash must outlive its last command.
          (setup + script + "\ntrue")
        ];
      }
    )
    // lib.optionalAttrs (given ? meta) { inherit (given) meta; };

  # A package with these of this machine's programs.
  programs =
    name: names:
    runCommand name { } ''
      mkdir -p $out/bin
      for name in ${toString names}; do ln -s "$(type -P $name)" $out/bin; done
    '';

  pkgs =
    lib.mapAttrs programs {
      bashInteractive = [
        "bash"
        "sh"
      ];
      bison = [ ];
      coreutils = [
        "cat"
        "sleep"
      ];
      dpkg = [ "dpkg-deb" ];
      flex = [ ];
      gdb = [ "gdb" ];
      kmod = [
        "depmod"
        "modprobe"
      ];
      lvm2 = [ ];
      lz4 = [ ];
      makeBinaryWrapper = [ ];
      memcached = [ ];
      procps = [ "free" ];
      redis = [ ];
      squashfs-tools-ng = [ ];
      thin-provisioning-tools = [ ];
      util-linux = [ "mount" ];
      xz = [ ];
      zstd = [ ];
    }
    // {
      inherit lib runCommand;
      callPackage = lib.callPackageWith pkgs;

      glibc.static = "";
      qemu_kvm = "${build}/lib/0sim/qemu";
      systemd = runCommand "systemd" { } ''
        install -D /dev/null $out/lib/systemd/system-generators/systemd-fstab-generator
      '';

      buildEnv =
        {
          name,
          paths,
          pathsToLink,
          postBuild,
          meta,
        }:
        runCommand name { inherit meta; } ''
          for path in ${toString paths}; do
            for part in ${toString pathsToLink}; do
              [[ -d $path$part ]] || continue
              mkdir -p $out$part
              find $path$part/ -mindepth 1 -maxdepth 1 -exec ln -s -t $out$part {} +
            done
          done
          ${postBuild}
        '';

      closureInfo =
        { rootPaths }:
        runCommand "closure-info" { exportReferencesGraph = [ "graph" ] ++ rootPaths; } ''
          mkdir $out
          grep ^/ graph | sort -u >$out/store-paths
        '';

      fetchurl =
        { urls, sha256 }:
        runCommand "download" { } ''
          [[ ${baseNameOf (lib.head urls)} == ${baseNameOf stockKernel} ]]
          sha256sum --check <<<'${sha256} ${stockKernel}'
          cp ${stockKernel} $out
        '';

      linuxKernel.kernels.linux_6_12 = {
        src = linux;
        version = "6.12";
        modDirVersion = "6.12.0";
      };

      linuxManualConfig =
        { configfile, modDirVersion, ... }:
        let
          kernel = runCommand "linux" { } ''
            grep -x 'CONFIG_LOCALVERSION="${lib.removePrefix "6.12.0" modDirVersion}"' ${configfile}
            install -D -t $out ${build}/lib/0sim/platform/bzImage
          '';
        in
        {
          overrideAttrs = _: kernel;
        };

      rustPlatform.buildRustPackage =
        {
          pname,
          version,
          meta,
          ...
        }:
        runCommand pname { inherit meta version; } ''
          install -D -t $out/bin ${build}/bin/0sim ${build}/lib/0sim/guest/libexec/*
        '';

      stdenv.mkDerivation =
        {
          pname,
          src,
          patches ? [ ],
          postPatch ? "",
          buildPhase ? "",
          installPhase,
          ...
        }:
        runCommand pname { } ''
          if [[ -d ${src} ]]; then cp -r --no-preserve=mode ${src}/. .; else tar -xf ${src} --strip-components=1; fi
          for patch in ${
            lib.concatMapStringsSep " " (patch: "${patch}") patches
          }; do patch --silent --strip=1 <$patch; done
          ${postPatch}
          ${buildPhase}
          ${installPhase}
        '';

      writeText = name: text: runCommand name { inherit text; } ''printf %s "$text" >$out'';
    };
in
pkgs
