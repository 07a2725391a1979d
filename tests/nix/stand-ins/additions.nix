# Options that only some systems have, each as a module.
{ lib }:
let
  inherit (lib) mkOption types;
  required = type: mkOption { inherit type; };
  option = type: default: mkOption { inherit type default; };
  record = options: types.submodule { inherit options; };
in
{
  # What the `iso` image adds.
  iso.options.isoImage = lib.genAttrs [
    "makeBiosBootable"
    "makeEfiBootable"
    "makeUsbBootable"
  ] (_: option types.bool false);

  # What the test driver adds.
  testNode = {
    options.virtualisation = {
      cores = required types.ints.positive;
      memorySize = required types.ints.positive;
      qemu.options = required (types.listOf types.str);
      emptyDiskImages = required (
        types.listOf (record {
          size = required types.ints.positive;
          driveConfig.deviceExtraOpts = required (types.attrsOf types.str);
        })
      );
    };
    config.boot.kernelParams = [ "clocksource=acpi_pm" ];
  };

  # The argument of runNixOSTest.
  test.options = {
    name = required types.str;
    nodes.machine = required types.deferredModule;
    requiredFeatures.kvm = option types.bool true;
    globalTimeout = required types.int;
    extraPythonPackages = required (types.functionTo (types.listOf types.package));
    testScript = required types.str;
  };

  disko = { pkgs, ... }: {
    config.system.build = lib.genAttrs [
      "diskoScript"
      "diskoScriptNoDeps"
      "formatScript"
      "formatScriptNoDeps"
    ] (name: pkgs.writeText name "");

    options.disko.devices.disk = required (
      types.attrsOf (record {
        type = required (types.enum [ "disk" ]);
        device = required types.path;
        preCreateHook = option types.lines "";
        content.type = required (types.enum [ "gpt" ]);
        content.partitions = required (
          types.attrsOf (record {
            size = required (types.strMatching "100%|[0-9]+[KMGTP]");
            type = option (types.strMatching "[0-9A-F]{4}") "8300";
            label = option (types.nullOr types.str) null;
            content = option (types.nullOr (record {
              type = required (types.enum [ "filesystem" ]);
              format = required types.str;
              preCreateHook = option types.lines "";
              mountpoint = required types.path;
              mountOptions = option (types.listOf types.str) [ ];
            })) null;
          })
        );
      })
    );
  };
}
