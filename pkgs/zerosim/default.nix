# An installation of 0sim: the command, what it boots, its manuals and its units.
{
  lib,
  callPackage,
  runCommand,
  makeBinaryWrapper,
  dpkg,
  gdb,
  kmod,
  qemu_kvm,
  # For every engine but `host`. It costs the build of another kernel.
  withEmbeddedPlatform ? true,
  # For `0sim gdb`, where the user has none. It brings Python with it.
  withGdb ? true,
  # The stock kernel's types and lines, for gdb. It is a download of a gigabyte.
  withVmlinux ? false,
}:
let
  command = callPackage ../shared/programs.nix { };
  guest = callPackage ../guest { inherit withVmlinux; };
  platform = callPackage ../../hosts/embedded { inherit command; };

  # `--kernel` runs dpkg-deb on a Debian package, and depmod on that or a tree.
  fallbacks = [
    dpkg
    kmod
  ]
  ++ lib.optional withGdb gdb;
in
runCommand "zerosim-${command.version}"
  {
    inherit (command) version;
    nativeBuildInputs = [ makeBinaryWrapper ];
    meta = {
      inherit (command.meta)
        description
        license
        mainProgram
        platforms
        ;
    };
  }
  ''
    # A copy, since the command finds lib/0sim from where it really is.
    install -Dm755 ${lib.getExe command} $out/libexec/0sim
    mkdir -p $out/bin $out/lib/0sim
    ln -s ${guest} $out/lib/0sim/guest
    ln -s -t $out/bin ${guest}/bin/0sim-{cbmm,extmem}
    ${lib.optionalString withEmbeddedPlatform "ln -s ${platform} $out/lib/0sim/platform"}

    # A target's command inherits this environment, so only QEMU goes before the user's programs.
    # When 0sim runs itself again it skips the wrapper, and passes this PATH on.
    makeWrapper $out/libexec/0sim $out/bin/0sim \
      --prefix PATH : ${lib.makeBinPath [ qemu_kvm ]} \
      --suffix PATH : ${lib.makeBinPath fallbacks}

    $out/libexec/0sim internal manuals $out/share

    install -Dm644 -t $out/lib/systemd/system ${./units}/*
    sed -i "s|/usr/bin/0sim|$out/bin/0sim|g" $out/lib/systemd/system/*
    install -Dm644 -t $out/share/0sim ${./monitoring}/{alerts.yml,dashboard.json}
  ''
