dn_unit_test(balance-policy SOURCES policy.c LIBRARIES dn_balance dn_test_support)
