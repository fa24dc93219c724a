add_executable(danaus-service
  accounts.c activity.c containers.c control.c drain.c fs.c fs_requests.c holds.c images.c instance.c layer_tools.c lifeline.c main.c mounts.c
  prefetch.c privileges.c quotas.c resize.c service.c snapshots.c stack.c status.c warm.c)
target_link_libraries(danaus-service PRIVATE
  dn_container_catalog dn_back dn_confine dn_owner dn_fuse dn_files dn_image_store dn_union dn_cache dn_sched dn_ceph dn_dir dn_engine)
set_target_properties(danaus-service PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
