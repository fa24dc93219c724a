add_library(cache_rig STATIC kills.c model.c rig.c service.c tree.c)
target_link_libraries(cache_rig PUBLIC dn_cache dn_pages dn_test_support)

foreach(suite arena clients contract data fairness metadata pending random recovery)
  dn_unit_test(cache-${suite} SOURCES ${suite}.c LIBRARIES cache_rig)
endforeach()
dn_unit_test(cache-ceph CEPH SOURCES ceph.c LIBRARIES cache_rig dn_test_cluster)
