# Whether a line of authorized_keys has a whole public key, and not a comment, a path or an example.
line: builtins.match "([^#].* )?(ssh|ecdsa|sk)-[^ ]+ [A-Za-z0-9+/]{60,}=*( .*)?" line != null
