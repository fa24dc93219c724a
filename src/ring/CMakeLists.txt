add_library(dn_ring STATIC
  server.c server_buffers.c server_chunks.c server_crew.c server_poller.c topology.c)
target_link_libraries(dn_ring PUBLIC dn_common PRIVATE PkgConfig::NUMA)

# For tests and benchmarks; libdanaus compiles its own, freestanding.
add_library(dn_ring_client STATIC client.c)
