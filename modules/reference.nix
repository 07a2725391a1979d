# The text of docs/options.md. It needs nothing of nixpkgs but `lib`.
{ lib }:
let
  inherit
    (lib.evalModules {
      modules = [
        ./options.nix
        ./box/options.nix
      ];
      specialArgs.pkgs = { };
    })
    options
    ;

  oneLine = text: lib.concatMapStringsSep " " lib.trim (lib.splitString "\n" (lib.trim text));
  value = { _type, text }: if _type == "literalMD" then text else "`${oneLine text}`";

  section = option: ''
    ## `${lib.removePrefix "services.zerosim." option.name}`

    ${lib.trim option.description}

    - Type: ${option.type}
    - Default: ${if option ? default then value option.default else "none, so it has to be set"}
    ${lib.optionalString (option ? example) "- Example: ${value option.example}\n"}'';

  shown = lib.filter (option: option.visible && !option.internal) (
    lib.optionAttrSetToDocList options.services
  );
in
''
  # Options

  These are the options under `services.zerosim`. [NixOS](nixos.md) shows how to use them, and
  [The appliance](appliance.md) what they do.

  This page is generated from `modules/` by `nix eval --raw .#lib.reference >docs/options.md`.

''
+ lib.concatMapStringsSep "\n" section shown
