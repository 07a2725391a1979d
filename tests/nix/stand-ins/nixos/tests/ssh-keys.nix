# What we use of nixpkgs' file of this name.
pkgs: {
  snakeOilEd25519PublicKey = "ssh-ed25519 ${pkgs.lib.strings.replicate 68 "A"} snakeoil";
  snakeOilEd25519PrivateKey = pkgs.writeText "key" "";
}
