# Most machines need nothing here. An installer replaces this with what it has found.
{ }
