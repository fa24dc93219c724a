add_executable(danaus command.c containers.c env.c events.c exec.c program.c run.c
  fstab.c image.c layer_tools.c life_cycle.c main.c mount.c pool.c report.c resize.c serve.c service.c
  ceph_env.c settings.c status.c terms.c warm.c
  config.c config_values.c configured.c ini.c nearest.c
  doctor/backend.c doctor/doctor.c doctor/findings.c doctor/fuse.c doctor/host.c
  watch/causes.c watch/exposition.c watch/http.c watch/metrics.c watch/processes.c watch/rates.c
  watch/survey.c watch/top.c watch/trace.c)
target_link_libraries(danaus PRIVATE dn_balance dn_container dn_image_client dn_engine)
add_dependencies(danaus danaus-monitor danaus-probe)
target_compile_definitions(danaus PRIVATE DN_VERSION="${PROJECT_VERSION}")

add_executable(danaus-probe doctor/findings.c doctor/probe.c)
target_link_libraries(danaus-probe PRIVATE dn_ceph dn_dir dn_engine)
set_target_properties(danaus-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
