# The programs that test_linked.py and test_intruder.py run.
add_executable(linked-intruder attack.c client.c intruder.c)
target_link_libraries(linked-intruder PRIVATE dn_common dn_ring_client)

# For test_containers_tenants.py. It runs in an image that has no libraries.
add_executable(linked-neighbour client.c neighbour.c ${PROJECT_SOURCE_DIR}/src/common/message.c
  ${PROJECT_SOURCE_DIR}/src/ring/client.c)
target_compile_options(linked-neighbour PRIVATE -fno-sanitize=all)
target_link_options(linked-neighbour PRIVATE -fno-sanitize=all -static)

# An application, and so built as in ../front.
add_executable(linked-scenarios batches.c buffers.c forks.c scenarios.c)
target_compile_options(linked-scenarios PRIVATE -fno-sanitize=all)
target_link_options(linked-scenarios PRIVATE -fno-sanitize=all)
target_link_libraries(linked-scenarios PRIVATE danaus-library Threads::Threads)

add_executable(linked-example ${PROJECT_SOURCE_DIR}/examples/batch_copy.c)
target_compile_options(linked-example PRIVATE -fno-sanitize=all)
target_link_options(linked-example PRIVATE -fno-sanitize=all)
target_link_libraries(linked-example PRIVATE danaus-library)
