# The client's page reader, for tests; libdanaus compiles its own, freestanding.
add_library(dn_pages STATIC ${PROJECT_SOURCE_DIR}/src/ring/pages.c)

add_library(dn_cache STATIC
  arena.c attrs.c blocks.c bounce.c cache.c cached.c crew.c deliver.c evict.c fetch.c flush.c idle.c leases.c ledger.c names.c
  lingering.c nodes.c pending.c pool.c portions.c read.c recover.c shared.c shares.c tree.c write.c writeback.c xattrs.c)
target_link_libraries(dn_cache PUBLIC dn_layer PRIVATE PkgConfig::XXHASH)
