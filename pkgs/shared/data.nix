# Reads the data files that the Nix build shares with the Debian build.
{ lib }:
rec {
  # The lines of a file that are neither blank nor comments.
  lines =
    file:
    lib.filter (line: line != "" && !lib.hasPrefix "#" line) (
      map lib.trim (lib.splitString "\n" (builtins.readFile file))
    );

  # The groups that `pattern` captures, for each line. One that does not match is an error.
  fields =
    pattern: file:
    map (
      line: lib.defaultTo (throw "${toString file}: cannot read `${line}`") (builtins.match pattern line)
    ) (lines file);

  # A file of `NAME = VALUE` lines, as an attribute set.
  assignments =
    file:
    lib.listToAttrs (
      map (pair: lib.nameValuePair (lib.head pair) (lib.last pair)) (fields "([^ =]+) *= *(.*)" file)
    );

  # The value of each `KEY=VALUE` line with this key, whatever else the file holds.
  valuesOf =
    key: file: map (lib.removePrefix "${key}=") (lib.filter (lib.hasPrefix "${key}=") (lines file));
}
