# Nothing here links libcephfs, whose loading would add to the start of every `danaus exec`.
add_library(dn_engine STATIC
  backend.c ceph_session.c cgroup.c channel.c child.c create.c destroy.c enter.c events.c
  fs_record.c handover.c kernel_mount.c mount_record.c mountinfo.c mounting.c pathname.c places.c pool.c
  formats.c halt.c launch.c parked.c patience.c restart.c stop.c
  cgroup_live.c loans.c resize.c
  memory.c nodes.c reserve.c services.c store.c take_over.c terms.c units.c wait.c)
target_link_libraries(dn_engine PUBLIC dn_layer PkgConfig::JANSSON PRIVATE PkgConfig::NUMA)
# For containers_hooks.h.
target_link_libraries(dn_engine PRIVATE dn_container)

add_executable(danaus-supervisor estate.c supervisor.c watchdog.c)
target_link_libraries(danaus-supervisor PRIVATE dn_engine)
set_target_properties(danaus-supervisor PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
