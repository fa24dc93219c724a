add_library(dn_test_support STATIC
  contract.c contract_attrs.c contract_data.c contract_names.c contract_nodes.c deferring.c faulty.c layers.c
  scratch.c)
target_link_libraries(dn_test_support PUBLIC dn_layer dn_dir PkgConfig::CMOCKA)

add_executable(rooted rooted.c)
target_link_libraries(rooted PRIVATE dn_common)
