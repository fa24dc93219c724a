# The programs that test_front.py and test_library.py run. They are applications, so they are built
# as any would be: without sanitizers, which make system calls of their own.
set(calls calls.c calls_files.c calls_names.c)
set(scenarios scenarios.c scenarios_kernel.c scenarios_process.c scenarios_sharing.c
  scenarios_flags.c scenarios_signals.c scenarios_threads.c)
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all LINKER:-z,now)

add_executable(front-calls ${calls})
add_executable(front-calls-linked ${calls})
target_compile_definitions(front-calls-linked PRIVATE LINKED)
target_link_libraries(front-calls-linked PRIVATE danaus-library)

add_executable(front-scenarios ${scenarios})
target_link_libraries(front-scenarios PRIVATE Threads::Threads)

add_executable(front-example ${PROJECT_SOURCE_DIR}/examples/tree_size.c)
target_link_libraries(front-example PRIVATE danaus-library)

# The preload library, as a build of another protocol would ask for its plan.
get_target_property(next_sources danaus-preload SOURCES)
list(TRANSFORM next_sources PREPEND ${PROJECT_SOURCE_DIR}/libdanaus/)
get_target_property(next_hook_sources dn_hook SOURCES)
add_library(front-next-preload MODULE ${next_sources} ${next_hook_sources})
target_compile_definitions(front-next-preload PRIVATE DN_PROTOCOL_VERSION=1000)
target_link_libraries(front-next-preload PRIVATE dn_front dn_runtime)
set_target_properties(front-next-preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# The product builds without musl; the tests then fail for want of these.
find_program(MUSL_GCC musl-gcc)
if(NOT MUSL_GCC)
  return()
endif()
foreach(program calls scenarios)
  set(output ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/front-${program}-musl)
  add_custom_command(OUTPUT ${output}
    COMMAND ${MUSL_GCC} -std=gnu11 -O1 -D_GNU_SOURCE -o ${output} ${${program}}
    DEPENDS ${${program}} ${program}.h
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  add_custom_target(front-${program}-for-musl ALL DEPENDS ${output})
endforeach()
