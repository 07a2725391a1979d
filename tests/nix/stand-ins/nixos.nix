# The NixOS options that we use, and no others, typed at least as strictly as
# NixOS types them. A misspelt name or a wrong value is an error here too.
{ lib, extendModules, ... }:
let
  inherit (lib) types;
  inherit (types) attrsOf listOf;

  option = type: default: lib.mkOption { inherit type default; };
  optional = type: option (types.nullOr type) null;
  list = type: option (listOf type) [ ];
  table = type: option (attrsOf type) { };
  required = type: lib.mkOption { inherit type; };
  record = options: types.submodule { inherit options; };
  flag = option types.bool;
  string = optional types.str;
  strings = list types.str;
  lines = option types.lines "";

  service = record {
    after = list (types.strMatching "[a-z-]+\\.(service|target)");
    before = list (types.strMatching "[a-z-]+\\.(service|target)");
    description = string;
    path = list types.package;
    restartTriggers = list (types.either types.package types.str);
    script = lines;
    stopIfChanged = flag true;
    wantedBy = list (types.strMatching "[a-z-]+\\.target");
  };

  user = record {
    description = string;
    extraGroups = strings;
    group = string;
    home = optional types.path;
    isNormalUser = flag false;
    isSystemUser = flag false;
    openssh.authorizedKeys.keyFiles = list types.path;
    openssh.authorizedKeys.keys = list types.singleLineStr;
  };

  # A specialisation has no specialisations of its own.
  child = extendModules { modules = [ { specialisation = lib.mkOverride 0 { }; } ]; };
in
{
  options = {
    assertions = list (record {
      assertion = required types.bool;
      message = required types.str;
    });

    boot = {
      initrd.availableKernelModules = strings;
      kernel.sysctl = table (types.either types.str types.int);
      kernelPackages = required types.raw;
      kernelParams = list (types.strMatching "[^\"[:space:]]+");
      kernelPatches = list types.attrs;
      loader.grub = {
        configurationLimit = option types.int 100;
        efiInstallAsRemovable = flag false;
        efiSupport = flag false;
      };
      zswap.enable = flag false;
    };

    environment = {
      etc = table (record {
        source = required types.path;
      });
      systemPackages = list types.package;
    };

    hardware = {
      cpu.amd.updateMicrocode = flag false;
      cpu.intel.updateMicrocode = flag false;
      enableAllHardware = flag false;
      enableRedistributableFirmware = flag false;
      ksm.enable = flag false;
    };
    image = {
      baseName = string;
      modules = table types.deferredModule;
    };
    networking = {
      firewall.allowedTCPPorts = list types.port;
      hostName = option (types.strMatching "[[:alnum:]][[:alnum:]-]*") "nixos";
    };
    nix.settings.experimental-features = strings;
    nixpkgs.hostPlatform = option types.str "x86_64-linux";
    powerManagement.cpuFreqGovernor = string;
    programs.bash.loginShellInit = lines;

    security = {
      polkit.enable = flag false;
      polkit.extraConfig = lines;
      sudo.wheelNeedsPassword = flag true;
    };

    services = {
      avahi = {
        enable = flag false;
        publish.addresses = flag false;
        publish.enable = flag false;
      };
      getty.autologinUser = string;
      grafana = {
        enable = flag false;
        settings.security = {
          admin_password = string;
          secret_key = string;
        };
        provision = {
          enable = flag false;
          dashboards.settings.providers = list (record {
            name = required types.str;
            options = option (record { path = required types.path; }) { };
          });
          datasources.settings.datasources = list (record {
            name = required types.str;
            type = required types.str;
            url = required types.str;
          });
        };
      };
      lvm = {
        enable = flag true;
        boot.thin.enable = flag false;
        package = required types.package;
      };
      openssh = {
        enable = flag false;
        settings.KbdInteractiveAuthentication = flag true;
        settings.PasswordAuthentication = flag true;
      };
      prometheus = {
        enable = flag false;
        listenAddress = option types.str "0.0.0.0";
        exporters.node = {
          enable = flag false;
          extraFlags = strings;
          listenAddress = option types.str "0.0.0.0";
          openFirewall = flag false;
          port = option types.port 9100;
        };
        ruleFiles = list types.path;
        scrapeConfigs = list (record {
          job_name = required types.str;
          static_configs = list (record {
            targets = strings;
          });
        });
      };
      slurm = {
        client.enable = flag false;
        controlMachine = string;
      };
      udev.extraRules = lines;
    };

    specialisation = table (record {
      configuration = option child.type { };
    });

    system = {
      build = option (types.submodule {
        freeformType = types.lazyAttrsOf (types.uniq types.unspecified);
      }) { };
      checks = list types.package;
      nixos.release = option types.str lib.trivial.release;
      nixos.variant_id = optional (types.strMatching "[a-z0-9._-]+");
      path = required types.package;
      stateVersion = string;
      switch.enable = flag true;
    };

    systemd = {
      packages = list types.package;
      services = table service;
      settings.Manager.DefaultTimeoutStartSec = string;
      tmpfiles.rules = strings;
    };

    users = {
      groups = table (record { });
      users = table user;
    };

    zramSwap.enable = flag false;
  };
}
