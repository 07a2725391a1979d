# 0sim's packages, built from any nixpkgs that has Linux 6.12.
pkgs: {
  zerosim = pkgs.callPackage ./zerosim { };
  zerosim-guest = pkgs.callPackage ./guest { };
  kernel-0sim = import ./kernel-0sim { inherit pkgs; };
}
