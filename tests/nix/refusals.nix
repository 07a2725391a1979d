# For each assertion, a system that breaks it and no other, and what the message must name.
let
  zerosim = settings: { services.zerosim = settings; };
  target = settings: zerosim { targets.big = settings; };
in
{
  architecture = {
    module.nixpkgs.hostPlatform = "aarch64-linux";
    names = [ "aarch64-linux" ];
  };
  zram = {
    module.zramSwap.enable = true;
    names = [ "zramSwap.enable = true" ];
  };
  zswap = {
    module.boot.zswap.enable = true;
    names = [ "boot.zswap.enable = true" ];
  };
  unstableDisk = {
    module = zerosim { swap.disk = "/dev/sdb"; };
    names = [ "/dev/sdb" ];
  };
  hugeSwap = {
    module = zerosim { swap.size = "0.5P"; };
    names = [ ''size = "0.5P"'' ];
  };
  wipeWithoutDisk = {
    module = zerosim { swap.wipe = true; };
    names = [ "wipe = true" ];
  };
  slurmWithoutController = {
    module = zerosim { slurm.enable = true; };
    names = [ "controller" ];
  };
  openLoopback = {
    module = zerosim {
      metrics.enable = true;
      metrics.openFirewall = true;
    };
    names = [ "127.0.0.1" ];
  };

  targetName = {
    module = zerosim { targets."my target" = { }; };
    names = [ ''targets."my target"'' ];
  };
  targetDriftOnHostClock = {
    module = target {
      clock = "host";
      drift = "1ms";
    };
    names = [
      "targets.big"
      ''drift = "1ms"''
    ];
  };
  targetSkipOnHostClock = {
    module = target {
      clock = "host";
      idle = "skip";
    };
    names = [
      "targets.big"
      ''idle = "skip"''
    ];
  };
  targetMemory = {
    module = target { memory = "0128 MiB"; };
    names = [
      "targets.big"
      ''memory = "0128 MiB"''
    ];
  };
  targetScratchDisk = {
    module = target { scratchDisk = "512B"; };
    names = [
      "targets.big"
      ''scratchDisk = "512B"''
    ];
  };
  targetLooseHostClock = {
    module = target {
      clock = "host";
      looseClock = true;
    };
    names = [
      "targets.big"
      "looseClock = true"
    ];
  };
  targetProfileOnHostClock = {
    module = target {
      clock = "host";
      profile = true;
    };
    names = [
      "targets.big"
      "profile = true"
    ];
  };
  targetIntervalWithoutProfile = {
    module = target { profileInterval = "1ms"; };
    names = [
      "targets.big"
      ''profileInterval = "1ms"''
    ];
  };
  targetLimitWithoutDisk = {
    module = target { memoryLimit = "1G"; };
    names = [
      "targets.big"
      ''memoryLimit = "1G"''
    ];
  };
  targetSlowWithoutDisk = {
    module = target { slowDisk.latency = "1ms"; };
    names = [
      "targets.big"
      ''"latency":"1ms"''
    ];
  };
  targetUnevenNodes = {
    module = target {
      cpus = 3;
      nodes = 2;
    };
    names = [
      "targets.big"
      "cpus = 3"
      "nodes = 2"
    ];
  };
  targetShortPin = {
    module = target {
      cpus = 2;
      pin = [ 3 ];
    };
    names = [
      "targets.big"
      "pin = [3]"
      "cpus = 2"
    ];
  };
  targetRepeatedPin = {
    module = target {
      cpus = 2;
      pin = [
        3
        3
      ];
    };
    names = [
      "targets.big"
      "pin = [3,3]"
    ];
  };
  targetCommandAndWorkload = {
    module = target {
      command = [ "true" ];
      workload = "touch";
    };
    names = [
      "targets.big"
      ''workload = "touch"''
      ''command = ["true"]''
    ];
  };
}
