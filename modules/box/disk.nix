# The box's one disk, as disko partitions it. It boots by BIOS or by UEFI.
{ config, lib, ... }:
let
  cfg = config.services.zerosim;
  swap = "/dev/disk/by-partlabel/zerosim-swap";

  # disko's wipe misses what lies where the new partitions will start, and it
  # formats no partition that seems to hold something.
  filesystem =
    settings:
    settings
    // {
      type = "filesystem";
      preCreateHook = ''
        if "$was_blank"; then wipefs --all "$device"; fi
      '';
    };
in
{
  disko.devices.disk.zerosim = {
    type = "disk";
    device = cfg.box.disk;
    preCreateHook = ''
      if blkid "$device"; then was_blank=false; else was_blank=true; fi
    '';
    content = {
      type = "gpt";
      partitions = {
        bios = {
          label = "zerosim-bios";
          size = "1M";
          type = "EF02";
        };
        boot = {
          label = "zerosim-boot";
          size = "1G";
          type = "EF00";
          content = filesystem {
            format = "vfat";
            mountpoint = "/boot";
            mountOptions = [ "umask=0077" ];
          };
        };
        root = {
          label = "zerosim-root";
          size = cfg.box.rootSize;
          content = filesystem {
            format = "ext4";
            mountpoint = "/";
          };
        };
        swap = {
          label = baseNameOf swap;
          size = "100%";
        };
      };
    };
  };

  services.zerosim.swap = {
    disk = lib.mkDefault swap;
    # A new partition still holds what the disk held. Any other disk needs its owner's word.
    wipe = lib.mkDefault (cfg.swap.disk == swap);
  };

  # disko gives GRUB the disk, for a BIOS. The removable path needs no entry in the firmware.
  boot.loader.grub = {
    efiSupport = true;
    efiInstallAsRemovable = true;
    configurationLimit = lib.mkDefault 10;
  };
}
