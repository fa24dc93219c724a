add_library(dn_fuse STATIC buffers.c killed.c locks.c observe.c operations.c registrar.c server.c)
target_compile_definitions(dn_fuse PRIVATE FUSE_USE_VERSION=34)
target_link_libraries(dn_fuse PUBLIC dn_files PRIVATE PkgConfig::FUSE PkgConfig::SECCOMP)
