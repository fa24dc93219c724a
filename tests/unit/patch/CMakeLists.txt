if(NOT TARGET dn_hook)
  add_subdirectory(${PROJECT_SOURCE_DIR}/libdanaus/runtime runtime)
endif()

set(runtime ${PROJECT_SOURCE_DIR}/libdanaus/runtime)
add_library(runtime-renamed OBJECT ${runtime}/memory.c ${runtime}/socket.c ${runtime}/string.c)
target_include_directories(runtime-renamed PUBLIC ${PROJECT_SOURCE_DIR}/libdanaus)
target_compile_options(runtime-renamed PRIVATE $<TARGET_PROPERTY:dn_runtime,COMPILE_OPTIONS>)
foreach(name bcmp memchr memcmp memcpy memmove memrchr memset stpcpy strchr strchrnul strcmp strcpy
    strlen strncmp strnlen strrchr)
  target_compile_definitions(runtime-renamed PRIVATE ${name}=our_${name})
endforeach()
dn_unit_test(patch-runtime SOURCES runtime.c LIBRARIES runtime-renamed)

# Nothing is patched on other architectures.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

find_program(MUSL_GCC musl-gcc)
find_library(GLIBC_LIBRARY libc.so.6)
find_library(AIO_LIBRARY NAMES libaio.so.1 libaio.so.1t64)
if(NOT MUSL_GCC OR NOT GLIBC_LIBRARY OR NOT AIO_LIBRARY)
  # The product builds without these, but its tests must not pass without them.
  add_test(NAME patch-hook COMMAND sh -c
    "echo 'install musl-tools, libaio and strace, and run cmake again'; false")
  set_tests_properties(patch-hook PROPERTIES LABELS unit)
  return()
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

dn_unit_test(patch-planner SOURCES planner.c LIBRARIES dn_patch)
target_compile_definitions(test-patch-planner PRIVATE GLIBC="${GLIBC_LIBRARY}")

add_library(patch-probe MODULE probe.c)
target_link_libraries(patch-probe PRIVATE dn_hook dn_runtime)

foreach(plugin quiet loud tables)
  add_library(patch-${plugin} MODULE plugin.S)
  target_link_libraries(patch-${plugin} PRIVATE dn_freestanding)
  set_target_properties(patch-${plugin} PROPERTIES LINKER_LANGUAGE C)
endforeach()
target_compile_definitions(patch-loud PRIVATE LOUD)
target_link_options(patch-quiet PRIVATE LINKER:--build-id=none)
foreach(plugin loud tables)
  target_link_options(patch-${plugin} PRIVATE LINKER:--build-id,-z,noseparate-code)
endforeach()

# The guests are never sanitized: a sanitizer would replace the calls under test.
set(guest_sources guest.c guest_loader.c guest_steps.c guest_threads.c)
add_executable(patch-guest ${guest_sources})
target_include_directories(patch-guest PRIVATE ${PROJECT_SOURCE_DIR}/libdanaus)
target_compile_options(patch-guest PRIVATE -fno-sanitize=all -fexceptions)
target_link_options(patch-guest PRIVATE -fno-sanitize=all LINKER:-z,now)
target_link_libraries(patch-guest PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

set(musl_guest ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/patch-guest-musl)
add_custom_command(OUTPUT ${musl_guest}
  COMMAND ${MUSL_GCC} -O2 -g -D_GNU_SOURCE -I${PROJECT_SOURCE_DIR}/libdanaus -o ${musl_guest}
          ${guest_sources}
  DEPENDS ${guest_sources} guest.h probe.h ${PROJECT_SOURCE_DIR}/libdanaus/preload/hook.h
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_target(patch-guest-for-musl DEPENDS ${musl_guest})

dn_unit_test(patch-hook SOURCES hook.c LIBRARIES dn_patch)
add_dependencies(test-patch-hook patch-probe patch-quiet patch-loud patch-tables patch-guest
  patch-guest-for-musl)
target_include_directories(test-patch-hook PRIVATE ${PROJECT_SOURCE_DIR}/libdanaus)
target_compile_definitions(test-patch-hook PRIVATE
  PROBE="$<TARGET_FILE:patch-probe>" LIBAIO="${AIO_LIBRARY}"
  QUIET_PLUGIN="$<TARGET_FILE:patch-quiet>" LOUD_PLUGIN="$<TARGET_FILE:patch-loud>"
  TABLES_PLUGIN="$<TARGET_FILE:patch-tables>"
  GLIBC_GUEST="$<TARGET_FILE:patch-guest>" MUSL_GUEST="${musl_guest}")
