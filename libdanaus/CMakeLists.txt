# The front driver, in its two forms. Each has a copy of the core, and so state of its own.
add_subdirectory(runtime)

add_library(dn_front OBJECT
  core/anchor.c core/attributes.c core/borrow.c core/cache.c core/copy.c core/data.c
  core/data_borrowed.c core/descriptors.c core/dispatch.c core/explain.c core/exposure.c core/host.c
  core/lifecycle.c core/listing.c core/mountinfo.c core/names.c core/nodes.c core/open.c core/own.c
  core/places.c core/private.c core/real.c core/scratch.c core/seek.c core/serve.c core/session.c
  core/storage.c core/survey.c core/table.c core/transfer.c core/walk.c core/xattrs.c core/locks.c
  core/affinity.c core/landlock.c core/shared.c core/trace.c
  ../src/ring/client.c ../src/ring/pages.c ../src/ring/view.c)
target_link_libraries(dn_front PUBLIC dn_freestanding)

add_library(danaus-preload SHARED
  preload/callers.c preload/dlopen.c preload/filter.c preload/legacy.c preload/main.c
  preload/screen.S)
target_link_libraries(danaus-preload PRIVATE dn_front dn_hook dn_runtime)

# This one uses the C library, so it takes the objects without their flags.
add_library(danaus-library SHARED
  api/api.c api/attributes.c api/batch.c api/buffers.c api/directory.c api/files.c api/fork.c
  api/names.c api/operation.c
  $<TARGET_OBJECTS:dn_front> $<TARGET_OBJECTS:dn_runtime>)
set_target_properties(danaus-library PROPERTIES
  OUTPUT_NAME danaus VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  C_VISIBILITY_PRESET hidden LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/danaus.map)
target_include_directories(danaus-library PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# A sanitizer would see only this half of what the library does, and report the other half missing.
target_compile_options(danaus-library PRIVATE -fno-sanitize=all)
target_link_libraries(danaus-library PRIVATE Threads::Threads)
target_link_options(danaus-library PRIVATE -fno-sanitize=all
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/danaus.map
  LINKER:-z,now,-z,defs,-z,nodelete,-Bsymbolic,--gc-sections)
