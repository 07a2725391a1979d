# The module tests. `failures` is empty if they pass. test_modules.py also gives
# `settings` and `refusedSettings` to the real 0sim, and runs `diskHooks`.
{ lib }:
let
  inherit (import ./systems.nix { inherit lib; })
    complaints
    equal
    evaluate
    force
    nodes
    pkgs
    shipped
    template
    tests
    ;
  systems =
    shipped
    // nodes
    // {
      inherit extremes;
      template = template [ ../nixos/owner.nix ];
    };
  data = import ../../pkgs/shared/data.nix { inherit lib; };
  refusals = import ./refusals.nix;

  enabled =
    module:
    evaluate [
      { services.zerosim.enable = true; }
      module
    ];
  withOptions = options: enabled { services.zerosim = options; };
  withTargets = targets: withOptions { inherit targets; };
  defaults = enabled { };
  extremes = withTargets {
    largest = {
      memory = "63T";
      cpus = 1024;
      nodes = 128;
      drift = "1s";
      idle = "skip";
      scratchDisk = "15T";
    };
    slow = {
      scratchDisk = "1G";
      slowDisk.latency = "1s";
      slowMemory = {
        size = "8G";
        read = "1.5 us";
        bandwidth = "1T";
        maxEpoch = "100ms";
      };
      slowEvents = [ "misses=kvm:kvm_cpuid" ];
    };
    other-options = {
      cbmm = "/srv/profile.csv";
      failIf = [ "kernel_events > 0" ];
      fragment = 50;
      forward = [
        11211
        "8080:80"
      ];
      profile = true;
      profileInterval = "250us";
      share = "/srv/results";
      surviveReboot = true;
      traceFaults = true;
    };
    restored = {
      from = "/srv/booted";
      memoryLimit = "100G";
    };
    nodes-without-cpus = {
      memory = "384M";
      nodes = 3;
      scratchDisk = "1M";
    };
  };

  settingsOf = config: config.environment.etc."0sim/platform.toml".source.given.value;
  newParams =
    options: lib.subtractLists defaults.boot.kernelParams (withOptions options).boot.kernelParams;

  holds = expr: equal expr true;
  each =
    prefix: cases: check:
    lib.mapAttrs' (name: case: lib.nameValuePair "${prefix}: ${name}" (check case)) cases;

  evaluation =
    each "evaluates" systems (config: holds (force config != ""))
    // each "meets the assertions" systems (config: equal (complaints config) [ ])
    // {
      "the default package evaluates, with the embedded platform" = holds (
        lib.hasInfix "zerosim-platform" (pkgs.callPackage ../../pkgs/zerosim { }).given.script
      );
      "an appliance does not build the embedded platform" =
        equal (lib.hasInfix "zerosim-platform" defaults.services.zerosim.package.given.script) false;
      "the user's own tools come before the package's" =
        let
          suffixOf =
            options:
            lib.head (
              builtins.match ".*--suffix PATH : ([^\n]*).*" (pkgs.callPackage ../../pkgs/zerosim options)
              .given.script
            );
        in
        equal
          (map suffixOf [
            { }
            { withGdb = false; }
          ])
          (
            map lib.makeBinPath [
              [
                pkgs.dpkg
                pkgs.kmod
                pkgs.gdb
              ]
              [
                pkgs.dpkg
                pkgs.kmod
              ]
            ]
          );
      "disabled, the module sets nothing" =
        let
          config = evaluate [ { services.zerosim.targets.big = { }; } ];
        in
        equal
          [
            config.boot.kernelParams
            config.environment.etc
            config.systemd.services
            config.users.users
          ]
          [
            [ ]
            { }
            { }
            { }
          ];
      "docs/options.md is current" = holds (
        builtins.readFile ../../docs/options.md == import ../../modules/reference.nix { inherit lib; }
      );
    };

  assertions =
    each "is refused once, by name" refusals (
      { module, names }:
      equal (map (message: lib.filter (name: !lib.hasInfix name message) names) (
        complaints (enabled module)
      )) [ [ ] ]
    )
    // {
      # Each case breaks one assertion, so this many different ones means all of them.
      "every assertion has a case" =
        let
          broken = case: lib.lists.findFirstIndex (a: !a.assertion) (-1) (enabled case.module).assertions;
        in
        equal (lib.sort lib.lessThan (lib.mapAttrsToList (_: broken) refusals)) (
          lib.range 0 (lib.length (withOptions { targets.big = { }; }).assertions - 1)
        );
    }
    //
      each "is of the wrong type"
        {
          "a size with no unit".memory = "512";
          "a size as a number".memory = 512;
          "too many CPUs".cpus = 1025;
          "no nodes".nodes = 0;
          "too many nodes".nodes = 129;
          "a scratch disk with no unit".scratchDisk = "100";
          "a latency with no unit".slowMemory.read = "300";
          "a relative kernel".kernel = "bzImage";
          "a relative directory".directory = "work";
          "an unknown clock".clock = "fast";
          "an unknown idle policy".idle = "fast";
          "an unknown option".ram = "1T";
          "an unknown mode".thp = "sometimes";
          "a flag as text".profile = "yes";
          "a relative checkpoint".from = "booted";
          "a table for another key".monitor.psi = "1s";
        }
        (
          big:
          equal
            (builtins.tryEval (
              force (withOptions {
                targets = { inherit big; };
              })
            )).success
            false
        );

  # No password can be set at all: the stand-ins have no option for one, or for the firewall.
  security =
    each "is closed" (shipped // { inherit defaults; }) (
      config:
      let
        inherit (config.services.prometheus.exporters) node;
      in
      equal
        {
          mitigations = lib.filter (lib.hasPrefix "mitigations") config.boot.kernelParams;
          ssh = config.services.openssh.enable;
          exporter = node.enable && (node.listenAddress != "127.0.0.1" || node.openFirewall);
          inherit (config.services.zerosim.swap) wipe;
        }
        {
          mitigations = [ ];
          ssh = false;
          exporter = false;
          wipe = false;
        }
    )
    // {
      "a key brings SSH, without passwords" =
        let
          config = withOptions { authorizedKeys.root = [ "ssh-ed25519 AAAA" ]; };
        in
        equal
          [
            config.services.openssh
            config.users.users.root.openssh.authorizedKeys.keys
          ]
          [
            {
              enable = true;
              settings.KbdInteractiveAuthentication = false;
              settings.PasswordAuthentication = false;
            }
            [ "ssh-ed25519 AAAA" ]
          ];
      "the exporter can be opened" =
        let
          metrics = {
            enable = true;
            listenAddress = "0.0.0.0";
            openFirewall = true;
          };
          config = withOptions { inherit metrics; };
        in
        equal
          [ (complaints config) config.services.prometheus.exporters.node.openFirewall ]
          [
            [ ]
            true
          ];
      "targets have a user of their own" = holds defaults.users.users.zerosim.isSystemUser;
      "our rule for /dev/kvm comes last" = holds (
        lib.hasPrefix "# of NixOS"
          (enabled { services.udev.extraRules = "# of NixOS"; }).services.udev.extraRules
      );
    };

  kernel =
    let
      patches = defaults.boot.kernelPackages.kernel.given.kernelPatches;
    in
    {
      "the series is added to nixpkgs' patches" = equal (lib.catAttrs "name" patches) [
        "of-nixpkgs"
        "0sim"
      ];
      "the kernel's release is its own, and changes with its patches" =
        let
          inherit (defaults.boot.kernelPackages.kernel.given) argsOverride;
          suffix = (lib.last patches).structuredExtraConfig.LOCALVERSION.freeform;
          other = import ../../pkgs/kernel-0sim/suffix.nix {
            inherit lib;
            patches = [ pkgs.curl ];
          };
        in
        equal
          [
            argsOverride.modDirVersion
            (lib.hasPrefix "-0sim-" suffix)
            (suffix == other)
          ]
          [ "6.12.0${suffix}" true false ];
      "platform.config is read" = equal { inherit ((lib.last patches).structuredExtraConfig) KVM ZBIT; } {
        KVM = lib.kernel.module;
        ZBIT = lib.kernel.yes;
      };
      "the kernel's parameters are the shared ones" = equal defaults.boot.kernelParams (
        data.lines ../../pkgs/zerosim/tuning/kernel-params ++ [ "clocksource=tsc" ]
      );
      "mitigations can be turned off" = equal (newParams { disableMitigations = true; }) [
        "mitigations=off"
      ];
      "shadow paging can be turned on" = equal (newParams { shadowPaging = true; }) [
        "kvm_intel.ept=0"
        "kvm_amd.npt=0"
        "kvm.mmio_caching=0"
      ];
      "a zswap option replaces its parameter" = equal (lib.filter (lib.hasPrefix "zswap.max")
        (withOptions { zswap.maxPoolPercent = 35; }).boot.kernelParams
      ) [ "zswap.max_pool_percent=35" ];
      "huge pages can be turned off" = equal (lib.filter (lib.hasInfix "hugepage/enabled")
        (withOptions { tuning.hugePages = false; }).systemd.tmpfiles.rules
      ) [ "w /sys/kernel/mm/transparent_hugepage/enabled - - - - never" ];
      "a sysctl yields to the owner's" =
        equal (enabled { boot.kernel.sysctl."vm.swappiness" = 60; }).boot.kernel.sysctl."vm.swappiness"
          60;
      "the governor overrides a generated one, and yields to the owner's" =
        equal
          (map (given: (enabled { powerManagement.cpuFreqGovernor = given; }).powerManagement.cpuFreqGovernor)
            [
              (lib.mkDefault "powersave")
              "schedutil"
            ]
          )
          [
            "performance"
            "schedutil"
          ];
    };

  units =
    let
      folder = ../../pkgs/zerosim/units;
      valuesIn = file: lib.concatMap (key: data.valuesOf key (folder + "/${file}"));
      programOf = line: lib.head (builtins.match "[A-Za-z]+=[-+!:@]*([^ ]+).*" line);

      # The units that differ from those of the default system.
      changedBy =
        options:
        lib.attrNames (
          lib.filterAttrs (
            name: unit: builtins.toJSON unit != builtins.toJSON defaults.systemd.services.${name}
          ) (withOptions options).systemd.services
        );
    in
    {
      "units are enabled as their files say" =
        equal (lib.mapAttrs (_: unit: unit.wantedBy) defaults.systemd.services)
          {
            zerosim-calibrate = [ "multi-user.target" ];
            zerosim-guard = [ "multi-user.target" ];
            zerosim-monitor = [ "multi-user.target" ];
            zerosim-queue = [ "multi-user.target" ];
            zerosim-recover = [ ];
            zerosim-swap = [ "multi-user.target" ];
            "zerosim-target@" = [ ];
            zerosim-targets = [ "multi-user.target" ];
          };
      "a Slurm node takes jobs only once it can run them" =
        let
          slurm = {
            enable = true;
            controller = "head";
          };
          config = withOptions { inherit slurm; };
        in
        equal
          [
            (complaints config)
            config.services.slurm.client.enable
            config.services.slurm.controlMachine
            (lib.elem "zerosim-swap.service" config.systemd.services.slurmd.after)
            config.networking.firewall.allowedTCPPorts
            defaults.services.slurm.client.enable
          ]
          [
            [ ]
            true
            "head"
            true
            [ ]
            false
          ];
      "a rebuild waits for the swap" = equal defaults.systemd.services.zerosim-swap.before [
        "multi-user.target"
      ];
      "a new target changes only zerosim-targets" = equal (changedBy { targets.big = { }; }) [
        "zerosim-targets"
      ];
      "a new size restarts the swap" = equal (changedBy { swap.size = "1T"; }) [
        "zerosim-swap"
        "zerosim-targets"
      ];
      "a new package does not restart a target" = holds (
        lib.hasInfix "\nX-RestartIfChanged=false\n" (
          builtins.readFile (../../pkgs/zerosim/units + "/zerosim-target@.service")
        )
      );
      "a rebuild restarts the guard in one step" =
        equal defaults.systemd.services.zerosim-guard.stopIfChanged false;
      "no target ends with the guard" =
        equal
          {
            killMode = valuesIn "zerosim-guard.service" [ "KillMode" ];
            ties = valuesIn "zerosim-target@.service" [
              "BindsTo"
              "PartOf"
              "Requires"
              "Requisite"
            ];
          }
          {
            killMode = [ "process" ];
            ties = [ ];
          };
      "units run only the path that the package replaces" = equal (lib.unique (
        lib.concatMap (
          file: map programOf (lib.filter (lib.hasPrefix "Exec") (data.lines (folder + "/${file}")))
        ) (lib.attrNames (builtins.readDir folder))
      )) [ "/usr/bin/0sim" ];
      "any other option reaches the settings, by its key" =
        equal
          {
            inherit ((settingsOf extremes).targets.other-options) fail-if share trace-faults;
          }
          {
            fail-if = [ "kernel_events > 0" ];
            share = [ "/srv/results" ];
            trace-faults = true;
          };
      "nodes and a scratch disk reach the settings" =
        equal
          {
            inherit ((settingsOf extremes).targets.largest) nodes scratch-disk;
          }
          {
            nodes = 128;
            scratch-disk = "15T";
          };
      "a command finds the system's packages first" =
        equal (lib.head defaults.systemd.services."zerosim-target@".path).name
          "system-path";
      "a kernel package becomes the path of its image" = holds (
        lib.hasSuffix "-target-kernel-7.0.0/boot/vmlinuz" (settingsOf shipped.example-targets)
        .targets.stress.kernel
      );
    };

  nixosTests =
    each "needs no KVM, and has pytest" tests (
      test:
      holds (
        !test.requiredFeatures.kvm
        && test.extraPythonPackages { pytest = pkgs.curl; } != [ ]
        && test.testScript != ""
      )
    )
    // each "runs on the TSC" nodes (
      config:
      equal (lib.last (lib.filter (lib.hasPrefix "clocksource=") config.boot.kernelParams)) "clocksource=tsc"
    );

  all =
    evaluation
    // assertions
    // security
    // kernel
    // units
    // nixosTests
    // import ./box.nix { inherit lib; }
    // import ./outputs.nix { inherit lib; };
in
{
  count = lib.length (lib.attrNames all);
  failures = lib.runTests (all // { tests = lib.attrNames all; });

  diskHooks =
    let
      disk = systems.template.disko.devices.disk.zerosim;
    in
    {
      disk = disk.preCreateHook;
      boot = disk.content.partitions.boot.content.preCreateHook;
      root = disk.content.partitions.root.content.preCreateHook;
    };

  settings = lib.mapAttrs (_: settingsOf) systems;
  # Of the refused systems, those whose fault is in the settings file.
  refusedSettings = lib.filterAttrs (_: settings: settings != settingsOf defaults) (
    lib.mapAttrs (_: case: settingsOf (enabled case.module)) refusals
  );
}
