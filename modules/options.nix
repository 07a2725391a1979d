# Every option of services.zerosim. docs/options.md is generated from this file.
{ lib, pkgs, ... }:
let
  inherit (lib)
    literalExpression
    literalMD
    mkEnableOption
    mkOption
    types
    ;

  data = import ../pkgs/shared/data.nix { inherit lib; };
  kernelParam = name: lib.head (data.valuesOf name ../pkgs/zerosim/tuning/kernel-params);

  # Only the form. `0sim check` knows the limits, and runs when the system is built.
  size = types.strMatching "[0-9]+(\\.[0-9]+)? ?([KMGTPkmgtp]([iI]?[Bb])?|[Bb])" // {
    description = "size with a unit, such as \"512G\" or \"1.5 TiB\"";
    descriptionClass = "nonRestrictiveClause";
  };

  time = types.strMatching "[0-9]+(\\.[0-9]+)? ?(ns|us|ms|s)" // {
    description = "time with a unit, such as \"300ns\"";
    descriptionClass = "nonRestrictiveClause";
  };

  optional =
    type: example: description:
    mkOption {
      type = types.nullOr type;
      default = null;
      inherit example description;
    };

  swap.options = {
    disk = mkOption {
      type = types.nullOr types.str;
      default = null;
      example = "/dev/disk/by-id/nvme-eui.0025388b11b2c3d4";
      description = ''
        The disk or partition for what does not compress, by a path under `/dev/disk/by-id`,
        `by-path`, `by-partuuid` or `by-partlabel`. With none, swap is a sparse device in RAM.
      '';
    };

    size = mkOption {
      type = types.nullOr size;
      default = null;
      example = "1T";
      description = ''
        The size of the swap, from 64M to 15T. It is thin, so it may be far larger than the disk.
        Targets need a 64th of their size, and each terabyte of it takes 0.8G of RAM. With none, it
        is 64 times the platform's RAM, and at most 2T.
      '';
    };

    wipe = mkOption {
      type = types.bool;
      default = false;
      description = ''
        Whether to **destroy** whatever else the disk holds. Otherwise such a disk is refused.
      '';
    };
  };

  # Any other option of `0sim run` is passed on, and `0sim check` knows whether there is one.
  target.freeformType =
    let
      value = types.oneOf [
        types.bool
        types.int
        types.str
        types.path
      ];
    in
    types.attrsOf (types.either value (types.listOf value));

  target.options = {
    memory = mkOption {
      type = size;
      default = "16G";
      example = "1.5T";
      description = ''
        The target's RAM, from 256M to about 63T. More than 8T needs QEMU 9.1 or later.
      '';
    };

    cpus = mkOption {
      type = types.ints.between 1 1024;
      default = 1;
      description = "The number of vCPUs.";
    };

    nodes = mkOption {
      type = types.ints.between 1 128;
      default = 1;
      description = ''
        The number of NUMA nodes. With several, each has from 128M to 4T of the RAM. The vCPUs must
        divide evenly among them, or be fewer, which leaves the last nodes with none.
      '';
    };

    scratchDisk = mkOption {
      type = types.nullOr size;
      default = null;
      example = "100G";
      description = ''
        The size of a blank disk, `/dev/vda`, from 1M to 15T. It is a sparse file under
        `/var/lib/zerosim`, and is thrown away when the target ends.
      '';
    };

    slowDisk = {
      latency = optional time "100us" "The scratch disk's latency in target time, up to 1s.";
      bandwidth = optional size "500M" "What it can move in a second of target time.";
    };

    slowMemory = {
      size = optional size "1T" ''
        How much of `memory` is slow, as a node without CPUs. That takes a box with two NUMA nodes.
        With none, all of it is.
      '';
      read = optional time "300ns" "The latency of a load from slow memory, up to 1ms.";
      write = optional time "1us" "What `pflush` takes, up to 1ms.";
      bandwidth = optional size "10G" "What can be read from it in a second.";
      dram = optional time "90ns" "The latency of the box's own memory. With none, it is measured.";
      minEpoch = optional time "1ms" "The least time between two charges. With none, it is 10us.";
      maxEpoch = optional time "10ms" "The most time between them. With none, it is 100us.";
    };

    slowEvents = mkOption {
      type = types.listOf (types.strMatching "[a-z]+=[A-Za-z0-9_:]+");
      default = [ ];
      example = [ "misses=r20d1" ];
      description = "The perf events to count for slow memory, instead of those known for the CPU.";
    };

    pin = mkOption {
      type = types.listOf types.ints.unsigned;
      default = [ ];
      example = [ 2 ];
      description = ''
        The platform's CPUs that the target's QEMU is confined to: none, or at least one for each
        vCPU.
      '';
    };

    kernel = mkOption {
      type = types.nullOr (types.either types.path types.package);
      default = null;
      example = literalExpression "pkgs.linuxPackages_latest.kernel";
      description = ''
        The target's kernel: a kernel package, or the path of a bzImage, a built kernel tree or a
        Debian package. Quote the path of a tree, or Nix copies all of it to the store. With none,
        it is the stock kernel that comes with 0sim.
      '';
    };

    append = mkOption {
      type = types.nullOr (types.separatedString " ");
      default = null;
      example = "transparent_hugepage=always";
      description = "More parameters for the target's kernel.";
    };

    cpuFeatures = mkOption {
      type = types.listOf types.str;
      default = [ ];
      example = [ "-avx512f" ];
      description = "Features to add to the target's CPU, or to take from it, as QEMU names them.";
    };

    command = mkOption {
      type = types.listOf types.str;
      default = [ ];
      example = literalExpression ''[ (lib.getExe pkgs.stress-ng) "--vm" "1" ]'';
      description = ''
        The program to run in the target, and its arguments. The platform's system packages are on
        its `PATH`. With no command and no workload, the target idles.
      '';
    };

    workload = mkOption {
      type = types.nullOr types.nonEmptyStr;
      default = null;
      example = "memcached";
      description = "A workload to run instead of a command, as `0sim run --workload` takes it.";
    };

    directory = mkOption {
      type = types.nullOr types.path;
      default = null;
      example = "/srv/experiment";
      description = "Where the command starts.";
    };

    environment = mkOption {
      type = types.attrsOf types.str;
      default = { };
      example.RUST_LOG = "info";
      description = "Variables for the command. They are in the Nix store, where anybody can read them.";
    };

    clock = mkOption {
      type = types.enum [
        "virtual"
        "host"
      ];
      default = "virtual";
      description = "The target's clock. `virtual` hides the platform's work, and `host` hides nothing.";
    };

    drift = mkOption {
      type = types.nullOr types.nonEmptyStr;
      default = null;
      example = "100us";
      description = ''
        How far one vCPU's clock may get ahead of another's, from 10us to 1s. With none, it is 1ms.
      '';
    };

    idle = mkOption {
      type = types.enum [
        "auto"
        "paced"
        "skip"
      ];
      default = "auto";
      description = ''
        What becomes of the time in which every vCPU is idle. `paced` follows the wall clock, and
        `skip` jumps to the next timer. `auto` skips only in a workload's measured phase.
      '';
    };

    window = mkOption {
      type = types.nullOr size;
      default = null;
      example = "256M";
      description = ''
        How much of the target's memory the platform keeps uncompressed. With none, it is a fifth
        of the platform's RAM.
      '';
    };

    timeout = mkOption {
      type = types.nullOr types.nonEmptyStr;
      default = null;
      example = "2h";
      description = "The wall time after which the target is ended.";
    };

    autostart = mkOption {
      type = types.bool;
      default = true;
      description = "Whether the target starts at boot, and when a rebuild adds it.";
    };

    surviveReboot = mkOption {
      type = types.bool;
      default = false;
      description = "Whether the target is saved when the machine shuts down, and goes on after it boots.";
    };
  };
in
{
  options.services.zerosim = {
    enable = mkEnableOption "0sim, which simulates machines with terabytes of RAM";

    package = mkOption {
      type = types.package;
      default = pkgs.callPackage ../pkgs/zerosim { withEmbeddedPlatform = false; };
      defaultText = literalMD "0sim without the embedded platform";
      description = "The `0sim` command, with its guest and its units.";
    };

    kernel = mkOption {
      type = types.package;
      default = import ../pkgs/kernel-0sim { inherit pkgs; };
      defaultText = literalMD "kernel-0sim, on nixpkgs' Linux 6.12";
      description = ''
        The platform's kernel, which must have 0sim's patches. This sets `boot.kernelPackages`, and
        `boot.kernelPatches` still applies.
      '';
    };

    disableMitigations = mkOption {
      type = types.bool;
      default = false;
      description = ''
        Whether to turn off the platform's mitigations of CPU flaws. VM exits become faster, and any
        user or target may be able to read all of the platform's memory.
      '';
    };

    shadowPaging = mkOption {
      type = types.bool;
      default = false;
      description = ''
        Whether to turn off EPT and NPT, so that a target can be larger than the CPU's physical
        address bits allow. Every target becomes slower.
      '';
    };

    tuning = {
      governor = mkOption {
        type = types.nullOr types.str;
        default = "performance";
        description = "The CPU frequency governor. With none, the kernel chooses.";
      };

      hugePages = mkOption {
        type = types.bool;
        default = true;
        description = "Whether targets, and only they, get transparent huge pages.";
      };

      ksm = mkOption {
        type = types.bool;
        default = false;
        description = ''
          Whether to merge the equal pages of other programs. Those of a target are never merged.
        '';
      };

      clockSource = mkOption {
        type = types.nullOr types.str;
        default = "tsc";
        description = "The platform's clock source. With none, the kernel chooses.";
      };
    };

    zswap = {
      compressor = mkOption {
        type = types.str;
        default = kernelParam "zswap.compressor";
        example = "zstd";
        description = "The codec for pages that are not zero.";
      };

      zpool = mkOption {
        type = types.str;
        default = kernelParam "zswap.zpool";
        example = "zsmalloc";
        description = "The allocator that holds the compressed pages.";
      };

      maxPoolPercent = mkOption {
        type = types.ints.between 1 100;
        default = lib.toInt (kernelParam "zswap.max_pool_percent");
        description = ''
          The share of RAM that compressed pages may take before they go to swap, with zswap's
          records of them.
        '';
      };
    };

    swap = mkOption {
      type = types.submodule swap;
      default = { };
      description = "The thin swap behind zswap.";
    };

    targets = mkOption {
      type = types.attrsOf (types.submodule target);
      default = { };
      example = literalExpression ''{ big = { memory = "1T"; workload = "memcached"; }; }'';
      description = ''
        Targets that systemd runs, each as `zerosim-target@<name>.service`. A rebuild starts a new
        one and stops a removed one, but never restarts one that is running. Besides the options
        below, a target takes every other key of a declared target in the reference of `0sim run`,
        in camel case, as in `traceFaults = true`.
      '';
    };

    metrics = {
      enable = mkOption {
        type = types.bool;
        default = false;
        description = ''
          Whether to serve 0sim's metrics through the Prometheus node exporter. If this machine runs
          Prometheus, it scrapes them and gets the alert rules. If it runs Grafana, it gets the
          dashboard.
        '';
      };

      listenAddress = mkOption {
        type = types.str;
        default = "127.0.0.1";
        example = "0.0.0.0";
        description = "The address that the exporter listens on. An IPv6 address needs brackets.";
      };

      port = mkOption {
        type = types.port;
        default = 9100;
        description = "The port that the exporter listens on.";
      };

      openFirewall = mkOption {
        type = types.bool;
        default = false;
        description = "Whether to open that port. The exporter asks nobody for a password.";
      };
    };

    slurm = {
      enable = mkOption {
        type = types.bool;
        default = false;
        description = ''
          Whether to be a node of a Slurm cluster, which `0sim sweep --slurm` sends runs to. Describe
          the cluster in `services.slurm`, and give `services.munge` its key.
        '';
      };

      controller = mkOption {
        type = types.nullOr (types.strMatching "[[:alnum:]][[:alnum:]_-]*");
        default = null;
        example = "head";
        description = ''
          The short host name of the machine that runs `slurmctld`. With none, set
          `services.slurm.controlMachine`.
        '';
      };

      openFirewall = mkOption {
        type = types.bool;
        default = false;
        description = "Whether to open `slurmd`'s port, 6818, which the controller has to reach.";
      };
    };

    authorizedKeys = mkOption {
      type = types.attrsOf (types.listOf types.singleLineStr);
      default = { };
      example.alice = [ "ssh-ed25519 AAAA... alice@laptop" ];
      description = ''
        Public SSH keys, by user. If there are any, the SSH server runs, and takes only keys.
      '';
    };
  };
}
