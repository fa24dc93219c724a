add_executable(danaus command.c containers.c env.c events.c exec.c program.c run.c
  image.c layer_tools.c life_cycle.c main.c mount.c pool.c report.c resize.c service.c
  settings.c status.c terms.c warm.c)
target_link_libraries(danaus PRIVATE dn_balance dn_container dn_image_client dn_engine)
add_dependencies(danaus danaus-monitor)
target_compile_definitions(danaus PRIVATE DN_VERSION="${PROJECT_VERSION}")
