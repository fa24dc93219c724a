add_library(dn_common STATIC
  account.c error.c escape.c heap.c keeper.c log.c message.c namespace.c portion.c process.c
  pulse.c region.c table.c thread.c)
target_link_libraries(dn_common PUBLIC Threads::Threads PkgConfig::XXHASH)
