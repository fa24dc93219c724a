add_library(dn_test_cluster OBJECT cluster.c)
target_link_libraries(dn_test_cluster PUBLIC dn_ceph dn_test_support)

foreach(suite contract behaviour connect)
  dn_unit_test(ceph-${suite} CEPH SOURCES ${suite}.c LIBRARIES dn_test_cluster)
endforeach()
dn_unit_test(ceph-sharing CEPH SOURCES sharing.c LIBRARIES dn_test_cluster dn_cache dn_files)
