add_library(dn_image_client STATIC client.c format.c wire.c)
target_link_libraries(dn_image_client PUBLIC dn_engine)

add_library(dn_image_store STATIC
  store/catalog.c store/collect.c store/errands.c store/holds.c store/litter.c store/receive.c
  store/unpack.c store/writer.c)
target_link_libraries(dn_image_store PUBLIC dn_image_client PRIVATE dn_union dn_cache PkgConfig::XXHASH)

add_executable(danaus-import
  import/bundle.c import/commit.c import/entry.c import/main.c import/manifest.c import/progress.c
  import/pull.c import/send.c import/source.c import/spool.c import/stream.c)
target_link_libraries(danaus-import PRIVATE
  dn_image_client PkgConfig::ARCHIVE PkgConfig::NETTLE PkgConfig::ZLIB)
set_target_properties(danaus-import PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
