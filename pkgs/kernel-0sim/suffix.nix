# The end of kernel-0sim's `uname -r`. Nix gives every build of a kernel the same
# date, so this is what voids a calibration once the patches have changed.
{ lib, patches }:
"-0sim-"
+ lib.substring 0 8 (
  builtins.hashString "sha256" (lib.concatMapStrings (patch: "${patch}") patches)
)
