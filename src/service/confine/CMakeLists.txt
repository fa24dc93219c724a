add_library(dn_confine STATIC calls.c confine.c paths.c)
target_link_libraries(dn_confine PUBLIC dn_ceph PkgConfig::JANSSON PkgConfig::SECCOMP)
