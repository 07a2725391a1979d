# Boots the images that users get, and runs tests/images on each.
{
  pkgs,
  iso,
  images,
}:
let
  inherit (pkgs) lib;
  suite = import ./suite.nix { inherit lib; };
  keys = import "${pkgs.path}/nixos/tests/ssh-keys.nix" pkgs;
  authorizedKeys = [ keys.snakeOilEd25519PublicKey ];

  # With these it can run a target on the emulator. It then has the kernel of the other tests.
  workarounds.boot.kernelPatches = import ../../pkgs/kernel-0sim/emulator.nix { inherit lib; };

  boot =
    name: file: firmware:
    pkgs.runCommand "zerosim-${name}"
      {
        nativeBuildInputs = [
          pkgs.openssh
          pkgs.util-linux
          (pkgs.python3.withPackages (python: [ python.pytest ]))
        ];
        ZEROSIM_TEST_IMAGE_KEY = keys.snakeOilEd25519PrivateKey;
        ZEROSIM_TEST_OVMF = "${pkgs.OVMF.fd}/FV/OVMF.fd";
        ZEROSIM_TEST_QEMU = "${pkgs.qemu_kvm}/bin/qemu-system-x86_64";
      }
      ''
        ZEROSIM_TEST_IMAGE=$(echo ${file}) pytest --verbose -p no:cacheprovider \
          -m soak -k ${lib.escapeShellArg firmware} ${suite}/tests/images
        touch $out
      '';
in
{
  iso = boot "iso" "${iso.override { inherit authorizedKeys; }}/iso/*.iso" "bios or uefi";
  disk-image = boot "disk-image" "${
    images.raw.override {
      inherit authorizedKeys;
      modules = [ workarounds ];
    }
  }/*.img" "bios";
}
