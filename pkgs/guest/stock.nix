# The stock kernel of a target, in the shape of a kernel package.
#
# It is Debian 13's, as under `make`, so that a target is the same machine on
# both builds. nixpkgs' own has other defaults for huge pages and for its boot,
# and fewer nodes and CPUs. To align that would mean compiling it.
{
  runCommand,
  fetchurl,
  dpkg,
  kmod,
}:
let
  # docs/nixos.md says how to move these.
  version = "6.12.122";
  revision = "1";
  snapshot = "20261231T000000Z";
  sums = {
    image = "0a8bcdd2e6177a15a3226a1e0e51b9b2d1d7b8f7a4c803fbcf934534f94350f1";
    debug = "b91ce418dfa237a7c509cad2ef60d586d56a1dfcc2f38a4f7c2ac81febbf0c97";
  };

  release = "${version}+deb13-amd64";
  fetch =
    source: name: sha256:
    fetchurl {
      # A mirror drops a version once it has been replaced.
      urls =
        map (archive: "${archive}/pool/updates/main/l/${source}/${name}_${version}-${revision}_amd64.deb")
          [
            "https://deb.debian.org/debian-security"
            "https://snapshot.debian.org/archive/debian-security/${snapshot}"
          ];
      inherit sha256;
    };

  kernel =
    runCommand "linux-debian-${version}"
      {
        nativeBuildInputs = [
          dpkg
          kmod
        ];
      }
      ''
        dpkg-deb --extract ${fetch "linux-signed-amd64" "linux-image-${release}" sums.image} .
        install -Dm644 boot/vmlinuz-${release} $out/bzImage
        install -m644 boot/config-${release} $out/config
        mkdir $out/lib
        mv usr/lib/modules $out/lib
        depmod --basedir $out ${release}
      '';

  dev = runCommand "linux-debian-${version}-dev" { nativeBuildInputs = [ dpkg ]; } ''
    mkdir $out
    dpkg-deb --fsys-tarfile ${fetch "linux" "linux-image-${release}-dbg" sums.debug} |
      tar --extract --to-stdout ./usr/lib/debug/boot/vmlinux-${release} >$out/vmlinux
  '';
in
kernel
// {
  inherit version dev;
  modDirVersion = release;
  configfile = "${kernel}/config";
}
