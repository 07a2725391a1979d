# Tests of nixosModules.box, as the template uses it.
{ lib }:
let
  inherit (import ./systems.nix { inherit lib; }) complaints equal template;

  disk.services.zerosim.box.disk = lib.mkForce "/dev/disk/by-id/virtio-system";
  owned =
    module:
    template [
      ../nixos/owner.nix
      module
    ];
  isLockedOut = config: map (lib.hasPrefix "Nobody could log in") (complaints config) == [ true ];
  withKey =
    key:
    template [
      disk
      { services.zerosim.authorizedKeys.root = [ key ]; }
    ];
  key = lib.head (owned { }).services.zerosim.authorizedKeys.root;
  swapOf = module: { inherit ((owned module).services.zerosim.swap) disk wipe; };
  deviceOf = config: (builtins.tryEval config.disko.devices.disk.zerosim.device).value;
in
{
  "a box with no key is refused" = equal (isLockedOut (template [ disk ])) true;
  "so is one with no SSH server" = equal (isLockedOut (owned {
    services.openssh.enable = false;
  })) true;
  "and one that nobody could administer" = equal (isLockedOut (template [
    disk
    { services.zerosim.authorizedKeys.alice = [ key ]; }
  ])) true;
  "only a whole key counts" =
    equal
      (map (key: isLockedOut (withKey key)) [
        key
        ''from="10.*" ${key}''
        "# ${key}"
        "ssh-ed25519 AAAA... alice@laptop"
        "~/.ssh/id_ed25519.pub"
      ])
      [
        false
        false
        true
        true
        true
      ];

  "disko gets only a disk with a lasting name" =
    equal
      (map deviceOf [
        (template [ disk ])
        (template [ ])
        (template [ { services.zerosim.box.disk = lib.mkForce "/dev/sda"; } ])
      ])
      [
        "/dev/disk/by-id/virtio-system"
        false
        false
      ];

  "every script that writes to the disk checks it first, for the size of the root" =
    let
      scripts = rootSize: (owned { services.zerosim.box = { inherit rootSize; }; }).system.build;
      checked =
        name: script:
        lib.match ".*-check-disk.sh /dev/disk/by-id/[^ ]+ ([0-9]+) &&\n *exec [^ ]+-${name} .*" script.given.text;
    in
    equal
      (map (size: lib.unique (lib.mapAttrsToList checked (scripts size))) [
        "64G"
        "2T"
      ])
      [
        [ [ "67" ] ]
        [ [ "2051" ] ]
      ];

  "a box wipes its own partition for swap" = equal (swapOf { }) {
    disk = "/dev/disk/by-partlabel/${
      (owned { }).disko.devices.disk.zerosim.content.partitions.swap.label
    }";
    wipe = true;
  };
  "and no other disk" =
    equal (swapOf { services.zerosim.swap.disk = "/dev/disk/by-id/other"; }).wipe
      false;
}
