add_library(dn_layer STATIC forward.c path.c quota.c watched.c)
target_link_libraries(dn_layer PUBLIC dn_common)
