# The options that nixosModules.box adds.
{ lib, ... }:
let
  inherit (lib) mkOption types;
in
{
  options.services.zerosim.box = {
    disk = mkOption {
      # A type and not an assertion, since disko's scripts are built without those.
      type = types.strMatching "/dev/disk/by-(id|path)/[^/\"$`\\]+" // {
        description = "path of a disk under /dev/disk/by-id or by-path";
        descriptionClass = "noun";
      };
      example = "/dev/disk/by-id/nvme-eui.0025388b11b2c3d4";
      description = ''
        The disk to install on, which the installation **wipes**. Only `nixosModules.box` has the
        options under `box`.
      '';
    };

    rootSize = mkOption {
      type = types.strMatching "[1-9][0-9]*[GT]";
      default = "64G";
      description = ''
        The size of the root file system, which also holds results, checkpoints and scratch disks.
        The rest of the disk is for swap. A change after the installation has no effect.
      '';
    };
  };
}
