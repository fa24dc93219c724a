add_library(dn_ceph STATIC
  attrs.c ceph.c connect.c data.c delegations.c evict.c files.c full.c locks.c names.c nodes.c
  numbers.c session.c settings.c snapshots.c stalls.c)
target_link_libraries(dn_ceph PUBLIC dn_layer ${CEPHFS_LIBRARY})
