# The service's part.
add_library(dn_container_catalog STATIC catalog.c)
target_link_libraries(dn_container_catalog PUBLIC dn_container dn_union)

# The commands' part.
add_library(dn_container STATIC
  attach.c bundle.c cgroups.c confinement.c container.c ending.c joining.c log.c making.c
  pool_hooks.c record.c runtime.c starting.c user.c)
target_link_libraries(dn_container PUBLIC dn_engine dn_image_client)

add_executable(danaus-monitor boot.c monitor.c relay.c)
target_link_libraries(danaus-monitor PRIVATE dn_container)
set_target_properties(danaus-monitor PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
