add_library(cache_rig STATIC rig.c)
target_link_libraries(cache_rig PUBLIC dn_cache dn_pages dn_test_support)

foreach(suite contract)
  dn_unit_test(cache-${suite} SOURCES ${suite}.c LIBRARIES cache_rig)
endforeach()
