pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# Builds every cmocka suite and nothing else, as the sanitizer runs need.
add_custom_target(unit-tests)

# dn_unit_test(NAME SOURCES ... LIBRARIES ... [CEPH])
# A suite marked CEPH needs the cluster of scripts/dev-ceph, named by DANAUS_DEV_CEPH.
function(dn_unit_test name)
  cmake_parse_arguments(ARG "CEPH" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test-${name} ${ARG_SOURCES})
  target_link_libraries(test-${name} PRIVATE ${ARG_LIBRARIES} PkgConfig::CMOCKA)
  add_dependencies(unit-tests test-${name})
  add_test(NAME ${name} COMMAND test-${name})
  set(labels unit)
  if(ARG_CEPH)
    list(APPEND labels ceph)
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 400 LABELS "${labels}")
endfunction()

file(GLOB suites CONFIGURE_DEPENDS support/CMakeLists.txt unit/*/CMakeLists.txt e2e/CMakeLists.txt
     fuzz/CMakeLists.txt model/CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
