# What we use of nixpkgs' file of this name.
pkgs: {
  snakeOilEd25519PublicKey = "ssh-ed25519 AAAA snakeoil";
  snakeOilEd25519PrivateKey = pkgs.writeText "key" "";
}
