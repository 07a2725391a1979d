# Who may do what. Members of the zerosim group run targets without root.
{ config, lib, ... }:
let
  cfg = config.services.zerosim;
  data = import ../pkgs/shared/data.nix { inherit lib; };

  account = lib.head (
    data.fields ''u +([^ ]+) +- +"(.*)" +([^ ]+)'' ../pkgs/zerosim/access/sysusers.conf
  );
  name = lib.elemAt account 0;

  hasKeys = lib.any (keys: keys != [ ]) (lib.attrValues cfg.authorizedKeys);
in
{
  config = lib.mkIf cfg.enable {
    users.groups.${name} = { };
    users.users = lib.mkMerge [
      {
        ${name} = {
          isSystemUser = true;
          group = name;
          description = lib.elemAt account 1;
          home = lib.elemAt account 2;
        };
      }
      (lib.mapAttrs (_: keys: { openssh.authorizedKeys = { inherit keys; }; }) cfg.authorizedKeys)
    ];

    systemd.tmpfiles.rules = data.lines ../pkgs/zerosim/access/tmpfiles.conf;

    # Last of all, after the rules of systemd and NixOS that open /dev/kvm to everybody.
    services.udev.extraRules = lib.mkAfter (builtins.readFile ../pkgs/zerosim/access/udev.rules);

    security.polkit = {
      enable = true;
      extraConfig = builtins.readFile ../pkgs/zerosim/access/polkit.rules;
    };

    services.openssh = lib.mkIf hasKeys {
      enable = lib.mkDefault true;
      # A password that was set for the console should not work from the network.
      settings = {
        PasswordAuthentication = lib.mkDefault false;
        KbdInteractiveAuthentication = lib.mkDefault false;
      };
    };
  };
}
