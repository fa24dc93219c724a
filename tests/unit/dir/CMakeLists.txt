dn_unit_test(dir-contract SOURCES contract.c LIBRARIES dn_test_support)
