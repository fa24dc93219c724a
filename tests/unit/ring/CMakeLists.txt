add_library(dn_ring_fixture STATIC fixture.c)
target_link_libraries(dn_ring_fixture PUBLIC dn_ring dn_ring_client PkgConfig::CMOCKA)

foreach(suite calls posted waiting failures topology)
  dn_unit_test(ring-${suite} SOURCES ${suite}.c LIBRARIES dn_ring_fixture)
endforeach()
