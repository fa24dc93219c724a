add_library(dn_insight STATIC callers.c tally.c tracer.c)
target_link_libraries(dn_insight PUBLIC dn_common PkgConfig::JANSSON)
