# ThreadSanitizer's runtime has a thread of its own, and would be confined along with the test.
if(NOT DANAUS_SANITIZE MATCHES thread)
  dn_unit_test(confine SOURCES confine.c LIBRARIES dn_confine dn_test_support PkgConfig::URING)
endif()
