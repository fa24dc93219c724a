dn_unit_test(passthrough-backings SOURCES backings.c LIBRARIES dn_files)
dn_unit_test(passthrough-loaders SOURCES loaders.c LIBRARIES dn_files)
