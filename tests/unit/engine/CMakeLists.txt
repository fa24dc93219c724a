dn_unit_test(engine-units SOURCES units.c LIBRARIES dn_engine)
dn_unit_test(engine-host SOURCES host.c LIBRARIES dn_engine dn_test_support)
