add_library(dn_dir STATIC
  attrs.c data.c dir.c files.c identity.c names.c nodes.c owner.c search.c uring.c)
target_link_libraries(dn_dir PUBLIC dn_layer PRIVATE PkgConfig::URING)
