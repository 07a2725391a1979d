# What the owner of a box puts in the template. Nobody has the key's private half.
{ lib, ... }:
{
  services.zerosim = {
    box.disk = lib.mkForce "/dev/disk/by-id/virtio-system";
    authorizedKeys.root = [
      "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILQRlPJK2BylWPigg4d/szNZK/dla2fFPfYKDEC2sQ/M test"
    ];
  };
}
