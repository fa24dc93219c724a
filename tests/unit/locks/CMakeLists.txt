dn_unit_test(locks SOURCES claims.c LIBRARIES dn_files)
