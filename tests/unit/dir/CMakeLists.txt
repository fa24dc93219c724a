dn_unit_test(dir-contract SOURCES contract.c LIBRARIES dn_test_support)
dn_unit_test(dir-behaviour SOURCES behaviour.c LIBRARIES dn_test_support)
