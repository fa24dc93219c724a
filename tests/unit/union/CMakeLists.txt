add_library(union_rig STATIC describe.c dice.c model.c rig.c)
target_link_libraries(union_rig PUBLIC dn_union dn_cache dn_test_support PkgConfig::XXHASH)

foreach(suite check contract data layers names random)
  dn_unit_test(union-${suite} SOURCES ${suite}.c LIBRARIES union_rig)
endforeach()
# It calls from one thread, and its thousands of mounts take minutes under ThreadSanitizer.
if(NOT DANAUS_SANITIZE MATCHES thread)
  dn_unit_test(union-crash SOURCES crash.c LIBRARIES union_rig)
endif()
dn_unit_test(union-ceph CEPH SOURCES ceph.c LIBRARIES union_rig dn_test_cluster)
