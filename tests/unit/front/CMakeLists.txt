# The parts of the front driver that need no service. tests/e2e has the rest.
foreach(part mountinfo table)
  dn_unit_test(front-${part}
    SOURCES ${part}.c ${PROJECT_SOURCE_DIR}/libdanaus/core/${part}.c LIBRARIES Threads::Threads)
  target_include_directories(test-front-${part} PRIVATE ${PROJECT_SOURCE_DIR}/libdanaus)
endforeach()
