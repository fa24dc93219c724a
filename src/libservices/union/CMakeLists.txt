add_library(dn_union STATIC
  attrs.c base.c blocks.c census.c check.c check_copies.c check_names.c check_tree.c claims.c
  control.c copyup.c data.c directory.c flatten.c format.c index.c io.c journal.c links.c listing.c
  lookup.c names.c nodes.c record.c tar.c tombstones.c union.c)
target_link_libraries(dn_union PUBLIC dn_layer PRIVATE PkgConfig::XXHASH PkgConfig::ARCHIVE)
