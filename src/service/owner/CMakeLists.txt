add_library(dn_owner STATIC fence.c hold.c holder.c record.c resume.c rivals.c)
target_link_libraries(dn_owner PUBLIC dn_ceph dn_dir dn_engine PkgConfig::XXHASH)
