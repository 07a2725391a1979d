# The types of sizes and times.
{ lib }:
let
  inherit (lib) types;

  sizePattern = "([0-9]+(\\.[0-9]+)?) ?(([KMGTPkmgtp])([iI]?[Bb])?|[Bb])";
  units = lib.fix (self: {
    K = 1024;
    M = 1024 * self.K;
    G = 1024 * self.M;
    T = 1024 * self.G;
    P = 1024 * self.T;
  });
  bytes =
    text:
    let
      parts = builtins.match sizePattern text;
      # JSON has no zeros before a number.
      number = builtins.fromJSON (lib.head (builtins.match "0*([0-9].*)" (lib.head parts)));
    in
    # As a float, which cannot overflow.
    1.0 * number * units.${lib.toUpper (toString (lib.elemAt parts 3))} or 1;

  described =
    description: type:
    type
    // {
      inherit description;
      descriptionClass = "nonRestrictiveClause";
    };
in
{
  inherit bytes;

  size = described "size with a unit, such as \"512G\" or \"1.5 TiB\"" (
    types.strMatching sizePattern
  );

  # Whether a value of that type is null, or lies between two others.
  isBetween =
    least: most: size:
    size == null || bytes least <= bytes size && bytes size <= bytes most;

  time = described "time with a unit, such as \"300ns\"" (
    types.strMatching "[0-9]+(\\.[0-9]+)? ?(ns|us|ms|s)"
  );
}
