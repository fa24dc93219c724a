dn_unit_test(sched-contract SOURCES contract.c LIBRARIES dn_sched dn_test_support)
dn_unit_test(sched-policy SOURCES policy.c LIBRARIES dn_sched)
dn_unit_test(sched-waiting SOURCES waiting.c LIBRARIES dn_sched dn_test_support)
dn_unit_test(sched-quota SOURCES quota.c LIBRARIES dn_test_support)
