# A box with one disk, partitioned by disko. It needs disko's NixOS module.
#
# disko leaves the last partition blank, and 0sim makes its thin swap there.
{
  disko.devices.disk.main = {
    type = "disk";
    device = "/dev/disk/by-id/nvme-EXAMPLE";
    content = {
      type = "gpt";
      partitions = {
        boot = {
          size = "1G";
          type = "EF00";
          content = {
            type = "filesystem";
            format = "vfat";
            mountpoint = "/boot";
            mountOptions = [ "umask=0077" ];
          };
        };
        root = {
          size = "200G";
          content = {
            type = "filesystem";
            format = "ext4";
            mountpoint = "/";
          };
        };
        swap = {
          size = "100%";
          label = "zerosim";
        };
      };
    };
  };

  services.zerosim = {
    enable = true;
    swap.disk = "/dev/disk/by-partlabel/zerosim";
  };
}
