# The workarounds for QEMU's emulated CPU, as kernel patches that go on top of the series.
{ lib }:
lib.mapAttrsToList (name: _: {
  name = "0sim-${lib.removeSuffix ".patch" name}";
  patch = ./emulator + "/${name}";
}) (builtins.readDir ./emulator)
