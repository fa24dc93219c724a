add_library(dn_layer STATIC path.c watched.c)
target_link_libraries(dn_layer PUBLIC dn_common)
