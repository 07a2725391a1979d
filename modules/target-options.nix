# The options of a declared target.
#
# Those below have a type or a form of their own. Every other key that a declared
# target can have is made from target-keys.json, which `0sim` prints.
{ lib, ... }:
let
  inherit (lib) literalExpression mkOption types;
  inherit (import ./names.nix { inherit lib; }) ofKeys;
  inherit (import ./types.nix { inherit lib; }) size time;

  optional =
    type: example: description:
    mkOption {
      type = types.nullOr type;
      default = null;
      inherit example description;
    };

  written = {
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
      maxEpoch = optional time "10ms" "The most time between two charges. With none, it is 100us.";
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

  toOption =
    {
      kind,
      list,
      help,
    }:
    let
      kinds = {
        inherit (types) path;
        text = types.either types.str types.int;
      };
      one = if lib.isList kind then types.enum kind else kinds.${kind};
      shape =
        if kind == "flag" then
          {
            type = types.bool;
            default = false;
          }
        else if list then
          {
            type = types.coercedTo one lib.singleton (types.listOf one);
            default = [ ];
          }
        else
          {
            type = types.nullOr one;
            default = null;
          };
    in
    mkOption (shape // { description = "${help}."; });

  # `slowEvents` stands for `slow-event`.
  keys = removeAttrs (lib.importJSON ./target-keys.json) [ "slow-event" ];
in
{
  options = lib.mapAttrs (_: toOption) (ofKeys keys) // written;
}
