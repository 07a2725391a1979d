# The options of services.zerosim, from which docs/options.md is generated.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  inherit (lib)
    literalExpression
    literalMD
    mkEnableOption
    mkOption
    types
    ;

  inherit (import ./types.nix { inherit lib; }) size;
  data = import ../pkgs/shared/data.nix { inherit lib; };
  kernelParam = name: lib.head (data.valuesOf name ../pkgs/zerosim/tuning/kernel-params);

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

in
{
  options.services.zerosim = {
    enable = mkEnableOption "0sim, which simulates machines with terabytes of RAM";

    package = mkOption {
      type = types.package;
      default = pkgs.callPackage ../pkgs/zerosim {
        withEmbeddedPlatform = false;
        inherit (config.services.zerosim) withVmlinux;
      };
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

    withVmlinux = mkOption {
      type = types.bool;
      default = false;
      description = ''
        Whether to install the `vmlinux` of the stock kernel, and of each kernel package that a
        target names. It gives `0sim gdb` types and lines, and takes about a gigabyte to download.
        Profiles and stacks name functions without it.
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
      type = types.attrsOf (types.submodule ./target-options.nix);
      default = { };
      example = literalExpression ''{ big = { memory = "1T"; workload = "memcached"; }; }'';
      description = ''
        Targets that systemd runs, each as `zerosim-target@<name>.service`. A rebuild starts a new
        one and stops a removed one, but never restarts one that is running. The options of
        `0sim run` are here in camel case, as in `traceFaults = true`.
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
