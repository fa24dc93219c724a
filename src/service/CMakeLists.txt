set(parts dn_back dn_fuse dn_files dn_union dn_cache dn_ceph dn_dir)
add_library(dn_service OBJECT
  control.c instance.c lifeline.c main.c mounts.c service.c stack.c status.c)
target_link_libraries(dn_service PUBLIC dn_engine)
foreach(part ${parts})
  if(NOT TARGET ${part})
    return()
  endif()
endforeach()

add_executable(danaus-service)
target_link_libraries(danaus-service PRIVATE dn_service ${parts} dn_engine)
set_target_properties(danaus-service PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
