# The platform's kernel and its command line.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  cfg = config.services.zerosim;
  data = import ../pkgs/shared/data.nix { inherit lib; };

  # Not boot.zswap, which insists on swapDevices. 0sim turns its swap on by itself.
  zswap = {
    "zswap.compressor" = cfg.zswap.compressor;
    "zswap.zpool" = cfg.zswap.zpool;
    "zswap.max_pool_percent" = toString cfg.zswap.maxPoolPercent;
  };
  applyOptions =
    param:
    let
      name = lib.head (lib.splitString "=" param);
    in
    if zswap ? ${name} then "${name}=${zswap.${name}}" else param;
in
{
  config = lib.mkIf cfg.enable {
    # Not a default: with any other kernel, this machine would be no platform.
    boot.kernelPackages = pkgs.linuxPackagesFor cfg.kernel;

    boot.kernelParams =
      map applyOptions (data.lines ../pkgs/zerosim/tuning/kernel-params)
      ++ lib.optional (cfg.tuning.clockSource != null) "clocksource=${cfg.tuning.clockSource}"
      ++ lib.optional cfg.disableMitigations "mitigations=off"
      ++ lib.optionals cfg.shadowPaging [
        "kvm_intel.ept=0"
        "kvm_amd.npt=0"
        # The cache cuts a device's address down to the CPU's address bits.
        "kvm.mmio_caching=0"
      ];
  };
}
