add_library(dn_back STATIC attach.c members.c observe.c peer.c serve.c)
target_link_libraries(dn_back PUBLIC dn_files dn_cache dn_ring dn_patch PRIVATE dn_engine PkgConfig::SECCOMP)
