# A key of the settings file, such as `trace-faults`, is the option `traceFaults`.
# These rename each attribute of a set.
{ lib }:
let
  dashed = map (letter: "-${letter}") lib.lowerChars;
  rename = from: to: lib.mapAttrs' (name: lib.nameValuePair (lib.replaceStrings from to name));
in
{
  ofKeys = rename dashed lib.upperChars;
  toKeys = rename lib.upperChars dashed;
}
