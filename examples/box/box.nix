# Name the disk and a key, and the box can be installed.
{
  services.zerosim = {
    # This disk is wiped. `ls -l /dev/disk/by-id` on the box lists the names.
    box.disk = "";

    # The text of a file such as ~/.ssh/id_ed25519.pub, in quotes.
    authorizedKeys.root = [ ];
  };
}
