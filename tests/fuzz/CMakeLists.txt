# dn_fuzz_target(NAME LIBRARY...): fuzz-NAME under libFuzzer, or else a suite that replays its seeds.
function(dn_fuzz_target name)
  if(DANAUS_FUZZ)
    add_executable(fuzz-${name} ${name}.c libfuzzer.c)
    target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  elseif(NOT DANAUS_SANITIZE MATCHES thread)
    dn_unit_test(fuzz-${name} SOURCES ${name}.c LIBRARIES fuzz_replay ${ARGN})
  endif()
endfunction()

add_library(fuzz_replay OBJECT replay.c)
target_compile_definitions(fuzz_replay PRIVATE FINDINGS="${CMAKE_CURRENT_SOURCE_DIR}/findings")
add_library(fuzz_service STATIC service.c steps.c)
target_link_libraries(fuzz_service PUBLIC dn_back dn_union dn_test_support)
# So that it is compiled, and checked, by builds that do not link it.
add_library(fuzz_entry OBJECT libfuzzer.c)

dn_fuzz_target(requests fuzz_service)
dn_fuzz_target(kept fuzz_service)
dn_fuzz_target(upper union_rig)

# It is run against a real pool, by tests/e2e/test_unruly.py.
add_executable(unruly-client unruly.c ../e2e/linked/client.c)
target_link_libraries(unruly-client PRIVATE dn_common dn_ring_client)
