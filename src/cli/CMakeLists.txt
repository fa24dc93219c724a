add_executable(danaus command.c exec.c layer_tools.c life_cycle.c main.c mount.c pool.c report.c service.c
  settings.c status.c)
target_link_libraries(danaus PRIVATE dn_engine)
target_compile_definitions(danaus PRIVATE DN_VERSION="${PROJECT_VERSION}")
