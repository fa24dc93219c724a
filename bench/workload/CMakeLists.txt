add_library(bench-stopwatch MODULE stopwatch.c tally.c)
target_link_libraries(bench-stopwatch PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(bench-stopwatch PROPERTIES
  C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(bench-workload main.c fileset.c profile.c scanner.c tally.c worker.c ../checked.c)
target_link_libraries(bench-workload PRIVATE Threads::Threads m)
