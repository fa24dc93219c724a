add_library(union_rig STATIC describe.c dice.c model.c rig.c)
target_link_libraries(union_rig PUBLIC dn_union dn_cache dn_test_support PkgConfig::XXHASH)

foreach(suite check contract crash data layers names random)
  dn_unit_test(union-${suite} SOURCES ${suite}.c LIBRARIES union_rig)
endforeach()
dn_unit_test(union-ceph CEPH SOURCES ceph.c LIBRARIES union_rig dn_test_cluster)
