dn_unit_test(common-table SOURCES table.c LIBRARIES dn_common)
dn_unit_test(common-descriptors SOURCES descriptors.c LIBRARIES dn_common)
dn_unit_test(common-path SOURCES path.c LIBRARIES dn_test_support)
